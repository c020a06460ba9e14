"""Why N cores do not give N times one. Pure functions of a saved result.

Rules that rest on a direct reading come first. Those that infer from rates alone apply only if
loss is left over, and what is left after them is `unexplained`.
"""

from __future__ import annotations

from percore.analysis.findings import accelerators, client, host, neighbours, rates, watched
from percore.analysis.findings.evidence import Evidence
from percore.devices.registry import families
from percore.results.models import Finding, Result


def with_findings(result: Result) -> Result:
    """Return a copy of a summarised result, with the findings for each of its cases."""
    cases = []
    for case in result.cases:
        measured = case.is_reported and case.status == "ok" and case.server != "url"
        findings = examine(Evidence(case, result)) if measured else []
        cases.append(case.model_copy(update={"findings": findings}))
    watch = result.watch
    if watch:
        watch = watch.model_copy(update={"findings": watched.examine(watch)})
    return result.model_copy(update={"cases": cases, "watch": watch})


def examine(evidence: Evidence) -> list[Finding]:
    """Return the findings for one case, the costliest direct cause first."""
    of_families = [rule for family in families().values() for rule in family.rules]
    rules = *accelerators.RULES, *of_families, *host.RULES, *client.RULES
    direct = (rule(evidence) for rule in (*rules, neighbours.shared_hardware))
    causes = [*neighbours.interference(evidence), *filter(None, direct)]
    findings = sorted(causes, key=lambda finding: -(finding.loss or 0))
    for rule in rates.RULES:
        if inferred := rule(evidence, findings):
            findings.append(inferred)
    return findings
