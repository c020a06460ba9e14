"""The report of a result, of results by file, of an order or of a comparison."""

import csv
import io

import percore
from percore import registry
from percore.commands.common.results_report import ResultsReport
from percore.reports.formats import terminal
from support import results
from support.running import DATA

FIRST_RELEASE = sorted(DATA.glob("format-1*.json"))
NASTY = "=1+1 <img src=x onerror=alert(1)> $\\frac$ [a](http://b) \x1b[31m"


def report_of(subject):
    results = subject if isinstance(subject, dict) else {"result": subject}
    return registry.report_of(subject) or ResultsReport(results, registry.measuring)


def describe(subject):
    return report_of(subject).blocks()


def with_next_step(subject):
    return describe(subject) + report_of(subject).next_step()


def headline(subject):
    return report_of(subject).headline()


def shown(subject, verbose=False):
    file = io.StringIO()
    terminal.show(with_next_step(subject), file, verbose)
    return file.getvalue()


def nasty():
    result = percore.load_result(DATA / "format-1.json")
    result.host.instance_type = NASTY
    for case in result.cases:
        case.model = case.label = NASTY
    result.cases.append(results.case(1, status="failed", error=f"{NASTY}\n{NASTY}", model=NASTY))
    return result


def csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
