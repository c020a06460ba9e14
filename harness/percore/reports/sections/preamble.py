"""The lines that open a report: the host, the method, and what its set-ups share."""

from __future__ import annotations

from percore import text
from percore.analysis import parts
from percore.cases.labels import setting_words
from percore.instance_types import same_work
from percore.instance_types.served import is_of_urls, is_users_server
from percore.reports.document import Block, Paragraph
from percore.reports.sections import start_up, tokens
from percore.reports.sections.setup import layout_in_words, runtime_name
from percore.reports.sections.verdict import ROUGH
from percore.results.models import Case, Host, Result
from percore.sizes import mix

_TIMINGS = {"sliced": "in short turns", "sustained": "without a break"}


def context(result: Result) -> list[Block]:
    """Return the lines on the host and the method, and a warning if the run did not finish."""
    blocks: list[Block] = []
    if result.host.versions:
        blocks.append(host_paragraph(result))
    if result.node and result.node.error:
        blocks.append(Paragraph(f"This node failed: {result.node.error}", "warning"))
    if result.rounds:
        blocks.append(Paragraph(_method(result), "aside", detail=True))
    if result.status != "complete":
        unfinished = f"This run is unfinished, after {text.counted(result.rounds, 'round')}."
        blocks.append(Paragraph(unfinished, "warning"))
    return blocks


def host_paragraph(result: Result) -> Paragraph:
    """Return the line on a result's host. Of a URL, percore knows only the client's."""
    line = host_line(result.host)
    if is_of_urls(result):
        client = result.host.model_copy(update={"instance_type": None})
        line = f"The client ran on {host_line(client)}"
    return Paragraph(line, "aside", detail=True)


def host_line(host: Host) -> str:
    """Describe a host and its software in one line."""
    versions = ", ".join(f"{name} {version}" for name, version in host.versions.items())
    return f"{hardware(host)}, {text.size(host.memory_bytes)}; {versions}"


def hardware(host: Host) -> str:
    """Name a host's instance type, its devices and its CPUs."""
    cpus = text.counted(host.online_cpus or 0, "CPU")
    if len(host.usable_cpus) != host.online_cpus:
        cpus = f"{len(host.usable_cpus)} of {cpus}"
    quota = f"a quota of {host.cpu_quota:g}" if host.cpu_quota else None
    facts = [host.instance_type, *host.devices, host.cpu or host.architecture, cpus, quota]
    return ", ".join(filter(None, facts))


def models_run(cases: list[Case], counts: bool = True) -> list[Block]:
    """Describe the model that the cases ran, or each one if several were ranked together."""
    blocks: list[Block] = []
    if cases and cases[0].has_parts:
        for index, part in enumerate(cases[0].parts):
            line = setup_line(
                [parts.as_case(case, index) for case in cases if not case.of] or cases
            )
            items = text.counted(part.per_request, "item")
            blocks.append(Paragraph(f"{part.name}: {items} for each request; {line}", "aside"))
        return blocks
    names = text.short_names(case.model for case in cases)
    for model, name in names.items():
        of_model = [case for case in cases if case.model == model]
        prefix = f"{name}: " if len(names) > 1 else ""
        blocks.append(Paragraph(prefix + setup_line(of_model), "aside"))
        if counts and (arithmetic := start_up.counts(of_model)):
            blocks.append(Paragraph(prefix + arithmetic, "aside", detail=True))
    if len(names) > 1 and not all(same_work.same_sizes(cases[0], case) for case in cases):
        unlike = "These files ran on inputs of different sizes; to make them alike, give --shape."
        blocks.append(Paragraph(unlike, "warning"))
    return blocks


def setup_line(cases: list[Case]) -> str:
    """Say what the cases have in common, with whatever percore chose for the user."""
    first, (words, *others) = cases[0], map(setting_words, cases)
    has_one_layout = others and all(case.layout == first.layout for case in cases)
    layout = layout_in_words(first) if has_one_layout else ""
    if is_users_server(first):
        counts = sorted({case.in_flight for case in cases if case.in_flight})
        each = " on each copy" if first.server == "command" else ""
        in_flight = text.listed(list(map(str, counts)), last="or")
        line = f"requests in flight{each} at the peak: {in_flight}"
        if not counts:
            line = "copies of a server" if each else "a server that is already running"
        return "; ".join(filter(None, [layout, first.api and tokens.requests_line(first), line]))
    shared = {
        key: runtime_name(words[key])
        for key in ("backend", "dtype", "batch")
        if all(other[key] == words[key] for other in others)
    }
    weights = "random weights" if first.random_weights else None
    clauses = [", ".join(filter(None, [first.module, weights, layout, *shared.values()]))]
    if first.sizes:
        clauses.append(mix.described(first.sizes))
    elif first.shapes:
        shapes = [f"{name} {text.shape(sizes)}" for name, sizes in first.shapes.items()]
        at_batch = "" if "batch" in shared else f"at {words['batch']}, "
        clauses.append(f"{at_batch}inputs: {text.listed(shapes, 6)}")
        if first.batch_axis is None:
            clauses.append("no batch axis, so a call counts as one item")
        elif first.batch_axis[1] or first.batch > 1:
            name, axis = first.batch_axis
            clauses.append(f"items are counted along axis {axis} of {name}")
    if first.chosen_dimensions:
        chosen = [f"{name}={size}" for name, size in first.chosen_dimensions.items()]
        clauses.append(f"percore chose {text.listed(chosen, 6)} (change with --shape)")
    return "; ".join(filter(None, clauses))


def _method(result: Result) -> str:
    timings = sorted({_TIMINGS.get(case.timing, case.timing) for case in result.cases})
    rounds = f"{text.counted(result.rounds, 'round')} of trials"
    line = f"{rounds} in {text.duration(result.measuring_s)}, timed {text.listed(timings)}"
    if (margin := result.margin_reached) is not None:
        has_rivals = any(cases[1:] for cases in result.by_model().values())
        what = "the gaps between set-ups" if has_rivals else "the rates"
        precise = f"{what} are known to within {text.number(margin * 100, 2)}%"
        line += f"; {precise if margin < ROUGH else 'too noisy for precise rates'}"
    return line + ("; stopped by --budget" if result.stopped_by == "budget" else "")
