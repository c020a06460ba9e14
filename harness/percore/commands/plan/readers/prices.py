"""The user's prices, read as people save them. What could mean two things is refused."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from percore import text
from percore.commands.plan.order import ON_DEMAND, RESERVED, SPOT, TERMS
from percore.commands.plan.readers import price_columns
from percore.errors import UsageError
from percore.readers import ambiguity, tables, typed_text
from percore.readers.columns import DOUBTFUL, Column, Numbers, digits_of, either, key, unit_of
from percore.readers.tables import InputTable, letters

PERIODS = ("hour", "month", "year", "day", "week", "minute", "second")
_PERIOD = "--price-period"
_KNOWN_NUMBER = f"(?i){price_columns.PRICE.pattern}|^({price_columns.QUANTITY})$"
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}


@dataclass
class PriceList:
    """Prices for an hour, by their term and then by the `key` of an instance type."""

    by_term: dict[str, dict[str, float]] = field(default_factory=lambda: {t: {} for t in TERMS})
    currency: str = ""
    notes: list[str] = field(default_factory=list)  # They say which prices were taken.

    @property
    def on_demand(self) -> dict[str, float]:
        """The prices that need no commitment."""
        return self.by_term[ON_DEMAND]

    def cheapest(self) -> str:
        """Say what the cheapest instance costs."""
        return f"from {text.number(min(self.on_demand.values()), 3)} an hour"

    def of(self, instance_type: str) -> dict[str, float]:
        """Return an instance type's prices, by their term."""
        name = key(instance_type)
        return {term: prices[name] for term, prices in self.by_term.items() if name in prices}


def read(
    path: str | None,
    typed: list[tuple[str, str, str]],
    terms: Collection[str] = (ON_DEMAND,),
    region: str | None = None,
    wanted: Collection[str] = (),
    period: str | None = None,
) -> PriceList:
    """Return the prices of some terms. The `typed` ones, as a term, a type and a price, come last.

    Of a file that is too large to read whole, only the `wanted` instance types are read. `period`
    is what its prices are for, where it does not say.
    """
    prices, notes = PriceList(), list[str]()
    if path:
        content = price_columns.shortened(path, wanted) or typed_text.read(path)
        table = _in_region(tables.read(content, path), region)
        table = price_columns.plain_offers(table, notes)
        of_flags = partial(_of_table, table, terms)
        prices = ambiguity.settle(of_flags, {_PERIOD: period}, PriceList.cheapest, content)
    for term, name, cell in typed:
        column = Column("", [cell.strip()], f"--price {name}")
        [amount] = column.numbers(".", "a price; write it as 0.34", ".*")
        hours = _hours(prices, column, 0, amount, []) or 1
        if term in terms:
            prices.by_term[term][key(name)] = float(amount / hours)
    return replace(prices, notes=notes + prices.notes)


def _in_region(table: InputTable, region: str | None) -> InputTable:
    """Return the rows of a region. Types are not ranked by the prices of different regions."""
    columns = list(filter(None, map(table.named, ("region code", "region", "location"))))
    listed = text.listed(present := sorted(set(columns[0].cells) - {""}) if columns else [])
    if region and columns:
        rows = enumerate(zip(*(column.cells for column in columns), strict=True))
        if chosen := [row for row, names in rows if key(region) in map(key, names)]:
            return table.at(chosen)
        raise UsageError(f"{table.path} has no prices for {region}; it has {listed}")
    if region:
        raise UsageError(
            f"{table.path} has no region column for --region to choose by; if its prices are "
            f"those of {region}, leave out --region"
        )
    if present[1:]:
        raise UsageError(f"{table.path} has the regions {listed}; choose with --region")
    return table


def _of_table(table: InputTable, terms: Collection[str], flags: ambiguity.Flags) -> PriceList:
    """Return a table's prices, each converted by the period that the file or the user gives it."""
    types, columns = price_columns.find(table)
    used = {term: column for term, column in columns.items() if term in terms}
    prices, beside = PriceList(), table.headed(price_columns.UNIT)
    if RESERVED in used and any(key(c.name).startswith("upfront") for c in table.numbers()):
        raise table.refusal("has an upfront cost; spread it over the reserved price, and remove it")
    for term, column in used.items():  # The price on demand is the first.
        cells, amounts = _amounts(table, column)
        cells.refuse(~np.isnan(amounts) & np.equal(types.cells, ""), "has no instance type")
        told = flags[_PERIOD] if term == ON_DEMAND else None
        above, hours = [*price_columns.heading_units(column.name), told or ""], amounts.copy()
        for row in (priced := np.flatnonzero(~np.isnan(amounts)).tolist()):
            phrases = [*above, *(other.cells[row] for other in beside)]
            hours[row] = _hours(prices, cells, row, amounts[row], phrases)
        if term == ON_DEMAND:
            if not priced:
                raise table.refusal("has no price below its header")
            if not told and (doubt := price_columns.doubt(table, types, column, amounts, hours)):
                raise ambiguity.Ambiguous(doubt, [{_PERIOD: period} for period in PERIODS])
            usual_hours = np.where(hours > 0, hours, 1)
            on_demand = amounts / usual_hours
        hourly = amounts / np.where(hours > 0, hours, usual_hours)
        is_far = (hourly < on_demand / 20) | (hourly > 2 * on_demand)
        cause = f"is far from the price on demand; head it {term} per hour, or with its true period"
        cells.refuse(is_far & ((hours == 0) | is_far[priced].all()), cause)
        for row in priced:
            name, amount = types.cells[row], float(hourly[row])
            if prices.by_term[term].setdefault(key(name), amount) != amount:
                raise UsageError(
                    f"{cells.where(row)}: {name} already has another price; keep one, or if they "
                    "are for different regions, give --region"
                )
    taken = [f"{column.name!r} as {term.replace('_', ' ')}" for term, column in used.items()]
    note = f"From {table.path}: the prices in {text.listed(taken)}."
    others = [c for c in table.columns if price_columns.PRICE.search(c.name)] + table.numbers()
    if unused := [repr(c.name) for c in dict.fromkeys(others) if c not in (*used.values(), types)]:
        note += f" Not used: {text.listed(unused, 6)}."
    for term, flag in ((RESERVED, "--traffic"), (SPOT, "--spot-share")):
        if term in columns and term not in used:
            note += f" {term.capitalize()} prices count with {flag}."
    return replace(prices, notes=[note])


def _amounts(table: InputTable, column: Column) -> tuple[Column, Numbers]:
    """Return a column that gives its cells' places as a spreadsheet does, and its numbers."""
    index = table.columns.index(column)
    cells = [re.sub(r"^\$0\.0+ [a-z]+ly$", "", cell) for cell in column.cells]  # It is not sold.
    located = replace(column, cells=cells, place=f"{table.path}, cell {letters(index)}")
    for after in table.columns[index + 1 : index + 2]:
        if table.separator == "," and not re.search(_KNOWN_NUMBER, after.name):
            pairs = map(",".join, zip(cells, after.cells, strict=True))
            is_split = [bool(re.fullmatch(r"[^\d.]*\d+,\d+\D*", pair)) for pair in pairs]
            located.refuse(is_split, "may be part of a price, split in two by its decimal comma")
    return located, located.numbers(table.usual_mark, "a price; write it as 0.34", ".*")


def _hours(prices: PriceList, column: Column, row: int, amount: float, phrases: list[str]) -> float:
    """Return the hours that a cell and some phrases give a price, or 0, and note its currency."""
    periods, where, cell = set(), column.where(row), column.cells[row]
    for phrase in filter(None, [unit_of(cell), *phrases]):
        sign = price_columns.currency_in(phrase)
        if price_columns.unexplained(phrase) not in ("", "1"):
            raise UsageError(f"{where}: {phrase!r} is not a currency, or a period such as an hour")
        if re.search(r"(?i)\bm\b", phrase):
            raise UsageError(f"{where}: m could be a minute or a month; write /min or /month")
        periods |= price_columns.hours_in(phrase)
        sign = _SIGNS.get(sign.upper(), sign)
        prices.currency = prices.currency or sign
        if sign not in ("", prices.currency):
            raise UsageError(f"{where} is in {sign}, and not {prices.currency}; give one currency")
    if not amount > 0 or len(periods) > 1:
        cause = f"is not a price above zero, for one period (see its heading and any {_PERIOD})"
        raise UsageError(f"{where}: {cell!r} {cause}")
    # A mark before three digits sets off thousands in the price of a month, and not of an hour.
    if DOUBTFUL.fullmatch(digits_of(cell)) and (amount >= 1000) != (max(periods, default=1) >= 730):
        raise UsageError(f"{where}: {either(digits_of(cell))}")
    return next(iter(periods), 0)
