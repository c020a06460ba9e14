"""Which columns of a table hold the prices under each term, and what a price is for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import compress, islice

import numpy as np

from percore.commands.plan.order import ON_DEMAND, RESERVED, SPOT
from percore.readers import units
from percore.readers.columns import CURRENCY, PERIOD, Column, Numbers, key, period_s, unit_of, words
from percore.readers.tables import InputTable

# Each list of names is in the order of preference. A bare `price` is on demand.
_TYPES = ("instance ?type|api name", "instance( name)?|type|machine type")
_PRICES = {
    ON_DEMAND: ("on ?demand", ""),
    RESERVED: ("reserved|ri",),
    # The least that a spot price has been is not what one pays, so it is never taken.
    SPOT: ("spot( average| avg)?|(average|avg) spot", "spot max(imum)?"),
}
_FILLER = rf"\b(linux|prices?|costs?|rate|per|an?|in|instances?|no upfront|{PERIOD})\b"
_ANY_CODE = rf"^(?!({PERIOD})$)(?-i:[A-Z]{{3}})$"  # Alone, three capitals name a currency.
_CURRENCY = re.compile(rf"(?<![a-z])({CURRENCY}|kr|zł)(?![a-z])|{_ANY_CODE}", re.IGNORECASE)
_LENGTH_OF_RESERVATION = re.compile(r"(?<!per )\b[13] (years?|yrs?|y)\b")
PRICE = re.compile(rf"price|cost|spot|reserved|demand|saving|hourly|monthly|^ri\b|{CURRENCY}", re.I)
# Such a column gives each row's currency or period.
UNIT = r"(price |billing |time )?(units?|period|per|uom)|billed|basis|currency"
# Such a column describes the instance, and cannot change what its price is for.
QUANTITY = r"(v ?|virtual )?cpus?|cores|gpus?|accelerator count|(instance )?(memory|ram)( gi? ?b)?"
_FEATURE = r"(\w+ )?(name|family|storage|zone)|gpu info|network.*|os|region( code)?|location"
_LARGE_BYTES = 20 * 2**20  # One region's offer file has hundreds of megabytes.
# A plain Linux instance has these values, in whichever of the columns an offer file has.
_PLAIN_OFFER = {
    "unit": "hrs",
    "operatingsystem": "linux",
    "tenancy": "shared",
    "preinstalledsw": "na",
    "capacitystatus": "used",
    "marketoption": "ondemand",
    "locationtype": "awsregion",
    "licensemodel": "nolicenserequired",
    # This is the shortest reservation, and its whole cost is in its hourly price.
    "leasecontractlength": "1yr",
    "purchaseoption": "noupfront",
    "offeringclass": "standard",
}


def shortened(path: str, wanted: Collection[str]) -> str | None:
    """Return the header of a large offer file from AWS, and its rows for some types; or None."""
    if not os.path.isfile(path) or os.path.getsize(path) < _LARGE_BYTES:
        return None
    names = re.compile(b"|".join(re.escape(key(name).encode()) for name in wanted))
    with open(path, "rb") as file:
        if b"PricePerUnit" not in (top := b"".join(islice(file, 6))):
            return None
        rows = (line for line in file if b"Linux" in line and names.search(line))
        return b"".join([top, *rows]).decode(errors="replace")


def plain_offers(table: InputTable, notes: list[str]) -> InputTable:
    """Return AWS's offer file as a table with a column for each term, and any other as it is."""
    terms, prices, types = map(table.named, ("TermType", "PricePerUnit", "Instance Type"))
    if not (terms and prices and types):
        return table
    rows = [row for row, name in enumerate(types.cells) if name and prices.cells[row].strip("0.,")]
    for name, value in _PLAIN_OFFER.items():
        if column := table.named(name):
            rows = [row for row in rows if key(column.cells[row]) in ("", value)]
    columns = list(filter(None, [types, table.named("currency")]))
    for term in ("OnDemand", "Reserved"):
        pairs = zip(terms.cells, prices.cells, strict=True)
        cells = [price if key(offered) == key(term) else "" for offered, price in pairs]
        columns.append(replace(prices, name=f"{term} per hour", cells=cells))
    notes.append("AWS's offers are for shared Linux; reserved is 1 year, standard, no upfront.")
    return replace(table, columns=columns, title="").at(rows)


def find(table: InputTable) -> tuple[Column, dict[str, Column]]:
    """Return the column of instance types, and that of each term's prices."""
    types = _matching({column: words(column.name) for column in table.columns}, _TYPES)
    priced = [column for column in table.columns if PRICE.search(column.name)]
    headings = {c: unexplained(re.sub(r"\(.*\)|\[.*\]", "", c.name)) for c in priced}
    prices = {term: _matching(headings, patterns) for term, patterns in _PRICES.items()}
    for columns in (types, prices[ON_DEMAND]):
        if not columns:
            raise table.refusal("needs a header with the columns instance_type and price_per_hour")
        if columns[1:]:
            twins = " and ".join(repr(column.name) for column in columns)
            raise table.refusal(f"has the columns {twins}; keep one of them")
    for column in table.columns:  # A table may have a row, and not a column, for each term.
        is_other = [key(cell) in (SPOT, RESERVED, "preemptible") for cell in column.cells]
        column.refuse(is_other, "is not on demand; give each term a column of prices")
    prices[RESERVED].sort(key=lambda column: "3" in column.name)  # The shortest term is taken.
    return types[0], {term: columns[0] for term, columns in prices.items() if columns}


def _matching(headings: dict[Column, str], patterns: tuple[str, ...]) -> list[Column]:
    """Return the columns that match the first pattern that any does, and the hourly of those."""
    matches = ([c for c in headings if re.fullmatch(pattern, headings[c])] for pattern in patterns)
    columns = next(filter(None, matches), [])
    return [column for column in columns if hours_in(column.name) == {1}] or columns


def doubt(
    table: InputTable, types: Column, prices: Column, amounts: Numbers, hours: Numbers
) -> str:
    """Say why prices may not be for their stated `hours`, or for one hour where those are 0."""
    known = [types, *table.headed(f"{QUANTITY}|{_FEATURE}|{UNIT}")]
    known += [column for column in table.numbers() if PRICE.search(column.name)]
    notes = [f"{c.name} {v}" for c in table.columns if c not in known for v in c.cells if v]
    footers = [t for t in compress(types.cells, np.isnan(amounts)) if not re.match(r"\S+\d\S*$", t)]
    stated = set(hours[~np.isnan(hours)])
    if 0 not in stated and any(hours_in(unit_of(cell)) for cell in prices.cells):
        return ""
    for remark in filter(None, dict.fromkeys([table.title, *footers, *notes])):
        periods = hours_in(re.sub(r"(?<!/)\b\w\b", "", remark))
        is_scaled = units.objection(re.sub(rf"\bper ({PERIOD})\b", "", words(remark)))
        if 0 in stated or periods - stated or is_scaled or re.search(r"\d ?h(ou)?rs", remark):
            return f"{table.path} has {remark[:60]!r}, which may change what its prices are for"
    # Few instances cost under 0.002 or over 10 for an hour, and none costs under 1 for a month.
    least, most = np.nanmin(amounts), np.nanmax(amounts)
    is_usual = least >= 0.002 and (most <= 10 or least < 1) and stated <= {0, 1}
    return "" if is_usual or 0 not in stated else f"{table.path} states no period for prices"


def heading_units(heading: str) -> list[str]:
    """Return the currency that a heading names, and its words apart from those for the term."""
    terms = "|".join(filter(None, (name for names in _PRICES.values() for name in names[::-1])))
    return [currency_in(heading), re.sub(rf"\b({terms})\b", "", _words(heading)).strip()]


def hours_in(phrase: str) -> set[float]:
    """Return the hours of each period that a heading or a cell names."""
    return {seconds / 3600 for seconds in map(period_s, _words(phrase).split()) if seconds}


def currency_in(phrase: str) -> str:
    """Return the currency that a heading or a cell names, if it does."""
    return match[0] if (match := _CURRENCY.search(phrase)) else ""


def _words(phrase: str) -> str:
    plain = words(_CURRENCY.sub(" ", phrase))
    return _LENGTH_OF_RESERVATION.sub("", plain) if re.search(r"reserved|\bri\b", plain) else plain


def unexplained(phrase: str) -> str:
    """Return the words that are left beside a currency, a period and words such as `price`."""
    return " ".join(re.sub(_FILLER, "", _words(phrase)).split())
