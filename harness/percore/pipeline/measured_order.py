"""The order for the one machine that was measured, with all that its page shows."""

from __future__ import annotations

import os

from pydantic import Field

from percore import text
from percore.analysis.servers import is_lower_bound
from percore.capacity.host_slowdowns import current_peak
from percore.capacity.sentences import is_outdated, is_set_aside
from percore.commands.plan.command import Question
from percore.commands.plan.order import InstanceOption, Order
from percore.commands.tune import answer, finals
from percore.instance_types.served import generates, is_users_server, untried
from percore.reports.sections.setup import described, machine_name
from percore.results.figures import Estimate, Record
from percore.results.models import Case, Host, Point, Result
from percore.settings.table import flag
from percore.sizes import mix


class DefaultSetup(Record):
    """What the same demand would take without the search. Its fleet is an estimate."""

    setup: str
    is_chosen: bool = False  # The search found nothing better.
    gain: float | None = None  # The chosen set-up serves this many times as much.
    may_be_as_good: bool = False
    obstacle: str | None = None  # It says why the default has no fleet.
    instances: int | None = None
    cost_per_month: float | None = None


class Measured(Record):
    """What was measured for an order."""

    host: Host
    created: str | None
    setup: str  # It is in plain words.
    requests: str  # It says what the server was sent.
    arrivals: str
    is_users_server: bool
    is_checked: bool  # The server's outputs were compared with the model's own.
    setups: int  # The search chose among so many, and tried `tried` of them.
    tried: int
    rivals: int = Field(default=0, exclude=True)  # So many others may be as good as the pick.
    not_tried: list[str]  # Each says what the user could add to the search.
    peak: Estimate | None
    peak_is_a_bound: bool = False  # percore's client held the server back.
    lone_ms: float | None  # This is the latency with no queue at all.
    curve: list[Point]
    default: DefaultSetup | None = None


class MeasuredOrder(Order):
    """An order from a model. It has one option, or else the reason for none."""

    folder: str = ""
    budget_s: float = 0
    measured: Measured | None = None
    # A language model's picture is drawn from these: any verified case, and then the search's.
    cases: list[Case] = Field(default=[], exclude=True)


def of(
    question: Question, tuned: Result, by_file: dict[str, Result], instance_type: str | None
) -> MeasuredOrder:
    """Return the order for a search and the verification of its pick, which is given by file."""
    [served] = by_file.values()
    assert tuned.search and tuned.pick
    host, case, search = served.host, served.cases[0], tuned.search
    host.instance_type = instance_type or host.instance_type or machine_name(served)
    order = MeasuredOrder(**dict(question.order(by_file)))
    not_tried = [
        f"{what} was not tried, as {why}."
        for what, why in search.left_out.items()
        if "not installed" in why
    ]
    order.measured = Measured(
        host=host,
        created=served.created,
        setup=described(tuned.pick, tuned),
        requests=_requests(case, served),
        arrivals=served.settings.get("arrivals", "poisson"),
        is_users_server=is_users_server(case),
        is_checked=all(m.check.status == "passed" and not m.check.left_out for m in case.models),
        setups=search.space,
        tried=sum(tried.role == "measurement" for tried in tuned.cases),
        rivals=len(answer.rivals(tuned)),
        not_tried=not_tried,
        peak=current_peak(case),
        peak_is_a_bound=is_lower_bound(case),
        lone_ms=case.capacity[0].floor_ms,
        curve=[point for point in case.curve if not (is_set_aside(point) or is_outdated(point))],
    )
    if names := text.listed(untried(tuned)):
        for option in order.options:
            option.warnings.append(
                f"The search had no time for {names}, so fewer instances may do. To try them, give "
                f"a larger {flag(search.limited_by or 'budget')} and a new --save."
            )
    if generates(case):  # Only the finalists' limits are known well enough to order by.
        order.cases = [case, *(other for other in tuned.cases if other is not tuned.pick)]
    elif order.options:
        default = order.measured.default = _default(tuned, case)
        if default.gain:
            slower: list[InstanceOption] = question.order_if_slower(by_file, default.gain).options
            for option in slower:
                default.instances, default.cost_per_month = option.instances, option.cost_per_month
    return order


def _default(tuned: Result, served: Case) -> DefaultSetup:
    """Compare the default with the pick, as the search measured them side by side."""
    pick, case = tuned.pick, answer.default_of(tuned)
    assert pick
    default = DefaultSetup(setup=described(case, tuned), is_chosen=case is pick)
    if default.is_chosen:
        return default
    if not (pick.speedup and pick.throughput and case.throughput):
        default.obstacle = "failed in the search"
    elif not answer.may_meet_target(case):
        default.obstacle = "did not meet the target in the search"
    else:
        gain, low = pick.speedup.mean, pick.speedup.low
        ours, theirs = finals.loaded_limit(pick), finals.loaded_limit(case)
        if ours and theirs:
            gain = ours.mean / theirs.mean
            low = ours.low / theirs.high if ours.low and theirs.high else None
        kept = min(1.0, served.speedup.mean) if served.speedup else 1.0
        default.gain = through_a_server(gain, pick.throughput.mean / case.throughput.mean, kept)
        default.may_be_as_good = (low or 0) <= 1 <= gain or case in answer.rivals(tuned)
    return default


def through_a_server(gain: float, ratio_of_peaks: float, kept: float) -> float:
    """Return the gain of one set-up over another, if a server runs each.

    The faster one `kept` this share of its peak in the server. The server's own work on a request
    is the same for both, so it takes a smaller share from the slower one.
    """
    return gain * (kept + (1 - kept) / ratio_of_peaks)


def _requests(case: Case, served: Result) -> str:
    """Say what each request held, without the folders of the user's files."""
    settings = served.settings
    if case.api:
        file = settings.get("trace") or settings.get("inputs")
        lengths = [f"{mean:,.0f} {name.replace('_', ' ')}" for name, mean in case.lengths.items()]
        source = f"from {_last_name(file)}" if file else "of made-up text"
        means = f", with a mean of {text.listed(lengths)}" if lengths else ""
        return f"{case.api} requests {source}{means}"
    if is_users_server(case):
        request = settings.get("request")
        return f"the bodies in {_last_name(request)}" if request else "a GET with no body"
    phrases = []
    for index, model in enumerate(case.models):
        own = settings["parts"][index] if settings.get("parts") else {}
        inputs = own.get("inputs") or settings.get("inputs")
        axis = model.batch_axis[1] if model.batch_axis else None
        shapes = (shape[1:] if axis == 0 else shape for shape in model.shapes.values())
        sizes = text.listed(list(dict.fromkeys(map(text.shape, shapes))))
        source = f"real inputs from {_last_name(inputs)}" if inputs else "made-up inputs"
        sizes = mix.described(model.sizes) if model.sizes else sizes
        phrases.append(f"{source}, at {sizes}" if sizes else source)
    return "; ".join(dict.fromkeys(phrases))


def _last_name(path: str) -> str:
    return os.path.basename(os.path.abspath(path))
