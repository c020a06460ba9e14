"""The flags of `percore plan`."""

from __future__ import annotations

from typing import Annotated

import typer

from percore.commands.common.flags import Json, Overwrite, Page, Results, Verbose, option

_PRICES = "CSV with instance_type, price_per_hour, and any reserved and spot; or AWS's offer file."
_UNIT = (
    "What the traffic's values are, if it does not say: per-second, per-minute, per-5min, count, "
    "counter; or requests, if each row is one."
)
_GAPS = "Time with no sample had no requests, is unknown, or belongs to the sample before."
_BURSTS = "Serve a log's bursts in time, or only each minute's average."
_PRICE = "An instance type's hourly price. With only one type, the price alone will do."
_HEADROOM = "The share of the limit that is left unused. Default: 20%."
_ATTAINMENT = "The share of requests that must meet those two. Default: 99%."
_SIDE_BY_SIDE = "Of models that ran together, none needs another's output."
_NOT_SETTINGS = ("results", "json", "page", "overwrite", "verbose")


def plan(
    results: Results,
    target: Annotated[str | None, option("N", "Requests per second to serve, all day.")] = None,
    traffic: Annotated[str | None, option("FILE", "Or rates over time, or a request log.")] = None,
    p99: Annotated[str | None, option("TIME", "The latency that 99% must meet.")] = None,
    p95: Annotated[str | None, option("TIME", "The latency that 95% must meet.")] = None,
    p90: Annotated[str | None, option("TIME", "The latency that 90% must meet.")] = None,
    p50: Annotated[str | None, option("TIME", "The latency that 50% must meet.")] = None,
    ttft: Annotated[str | None, option("TIME", "A language model's time to first token.")] = None,
    tpot: Annotated[str | None, option("TIME", "Its time for each later token.")] = None,
    attainment: Annotated[str | None, option("PERCENT", _ATTAINMENT)] = None,
    prices: Annotated[str | None, option("FILE", _PRICES)] = None,
    price: Annotated[list[str] | None, option("[TYPE=]USD", _PRICE)] = None,
    headroom: Annotated[str | None, option("PERCENT", _HEADROOM)] = None,
    spares: Annotated[str | None, option("N", "Instances to add, for failures.")] = None,
    zones: Annotated[str | None, option("N", "Spread evenly, and survive losing one.")] = None,
    start_time: Annotated[str | None, option("TIME", "How long a machine takes to boot.")] = None,
    spot_share: Annotated[str | None, option("PERCENT", "The most that may be spot.")] = None,
    region: Annotated[str | None, option("NAME", "Take this region's prices.")] = None,
    price_period: Annotated[
        str | None, option("hour|month|..", "What the file's prices are for, if it does not say.")
    ] = None,
    traffic_unit: Annotated[str | None, option("UNIT", _UNIT)] = None,
    traffic_column: Annotated[str | None, option("NAME", "The series, if it has several.")] = None,
    traffic_sum: Annotated[
        bool, typer.Option("--traffic-sum", help="Add up its series, or those with that NAME.")
    ] = False,
    traffic_gaps: Annotated[str | None, option("zero|skip|hold", _GAPS)] = None,
    traffic_bursts: Annotated[str | None, option("serve|average", _BURSTS)] = None,
    date_order: Annotated[
        str | None, option("dmy|mdy|ymd", "The order of day, month and year in its dates.")
    ] = None,
    decimal_mark: Annotated[
        str | None, option("point|comma", "The traffic's decimal mark, if 1,250 could be either.")
    ] = None,
    items_per_request: Annotated[str | None, option("N", "The items in one request.")] = None,
    model: Annotated[str | None, option("NAME", "Only this model's set-ups.")] = None,
    same_model: Annotated[
        bool,
        typer.Option("--same-model", help="Count different models or inputs as the same work."),
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Let part of an instance stand for the whole.")
    ] = False,
    side_by_side: Annotated[bool, typer.Option("--side-by-side", help=_SIDE_BY_SIDE)] = False,
    json: Json = False,
    page: Page = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Say how many instances to order, of which type, at what cost.

    \b
    For example:
      percore plan load.json --p99 200ms --target 500 --prices prices.csv
    """
    given = {name: value for name, value in locals().items() if name not in _NOT_SETTINGS}
    settings = {name: value for name, value in given.items() if value is not None}

    from percore.commands.common.answers import present
    from percore.commands.plan import command
    from percore.commands.plan.order_report import OrderReport

    order = command.plan(results, **settings)
    as_json = order if json else None
    present(OrderReport(order), as_json, page, overwrite, verbose, results, [prices, traffic])
    raise typer.Exit(0 if order.options else 1)
