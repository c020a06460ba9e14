"""The report of a result, of results by file, of an order or of a comparison."""

from percore import registry
from percore.commands.common.results_report import ResultsReport


def report_of(subject):
    results = subject if isinstance(subject, dict) else {"result": subject}
    return registry.report_of(subject) or ResultsReport(results, registry.measuring)


def describe(subject):
    return report_of(subject).blocks()


def with_next_step(subject):
    return describe(subject) + report_of(subject).next_step()


def headline(subject):
    return report_of(subject).headline()
