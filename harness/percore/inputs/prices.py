"""The user's prices, read as people save them. What could mean two things is refused."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field

from percore import text
from percore.errors import UsageError
from percore.inputs import offer_files, price_columns, tables, typed_text
from percore.inputs.tables import key
from percore.instance_types import ON_DEMAND, TERMS

_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_CELL = re.compile(
    r"(?P<before>[^\d\s.,()+-]*)\s*(?P<digits>[\d.,' ]*\d(e[-+]?\d\d?)?)\s*"
    r"(?P<after>[^\d\s.,/]*)\s*(/\s*h(ou)?r?)?",
    re.IGNORECASE,
)
_CURRENCY_IN_A_HEADING = re.compile(
    r"[$€£¥₹]|USD|EUR|GBP|\b(CAD|AUD|NZD|SGD|CHF|JPY|CNY|INR|KRW|BRL|SEK|NOK|DKK|PLN)\b",
    re.IGNORECASE,
)
_NO_PRICE = ("", "-", "n/a", "#n/a", "tbd", "unavailable")
# ec2instances.info ends each price with the period that was chosen on its page.
_HOURS = {"hourly": 1, "daily": 24, "weekly": 168, "monthly": 730, "annually": 8760}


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

    def of(self, instance_type: str) -> dict[str, float]:
        """Return an instance type's prices, by their term."""
        name = key(instance_type)
        return {term: prices[name] for term, prices in self.by_term.items() if name in prices}


@dataclass(frozen=True)
class _Entry:
    where: str
    name: str
    digits: str
    currency: str
    hours: float = 1


def read(
    path: str | None,
    typed: list[tuple[str, str, str]],
    terms: Collection[str] = (ON_DEMAND,),
    region: str | None = None,
    wanted: Collection[str] = (),
) -> PriceList:
    """Return the prices of some terms. The `typed` ones, as a term, a type and a price, come last.

    Of a file that is too large to read whole, only the `wanted` instance types are read.
    """
    prices, mark = PriceList(), "."
    entries: dict[str, list[_Entry]] = {}
    if path:
        entries, mark = _from_file(path, terms, region, wanted, prices.notes)
    given = [(term, _entry(f"--price {name}", name, cell)) for term, name, cell in typed]
    every = [entry for own in entries.values() for entry in own] + [entry for _, entry in given]
    named = [entry for entry in every if entry.currency]
    for entry in named:
        if entry.currency != named[0].currency:
            raise UsageError(
                f"{entry.where} is in {entry.currency}, and {named[0].where} in "
                f"{named[0].currency}; give all the prices in one currency"
            )
    prices.currency = named[0].currency if named else ""
    marks = _marks_shown([entry for own in entries.values() for entry in own]) or {mark}
    for term in terms:
        own = [entry for its_term, entry in given if its_term == term]
        prices.by_term[term] = _amounts(entries.get(term, []), marks)
        prices.by_term[term] |= _amounts(own, _marks_shown(own) or {"."})
    return prices


def _marks_shown(entries: list[_Entry]) -> set[str]:
    return {mark for entry in entries if (mark := tables.decimal_mark_shown(entry.digits))}


def _from_file(
    path: str, terms: Collection[str], region: str | None, wanted: Collection[str], notes: list[str]
) -> tuple[dict[str, list[_Entry]], str]:
    """Return the entries of each term, and the decimal mark that goes with the file's separator."""
    content = offer_files.shortened(path, wanted) or typed_text.read(path)

    def is_header(row: list[str], _: list[str]) -> bool:
        return offer_files.is_header(row) or price_columns.is_header(row)

    if (table := tables.find(content, path, is_header)) is None:
        raise UsageError(f"{path} needs a header with the columns instance_type and price_per_hour")
    rows = _in_region(table, region, path, notes)
    if offer_files.is_header(table.header):
        entries: dict[str, list[_Entry]] = {term: [] for term in terms}
        for line, term, name, price, currency in offer_files.offers(table.header, rows):
            if term in terms:
                entries[term].append(_entry(f"{path}, line {line}", name, price, currency))
        notes.append(f"From {path}: {offer_files.described(terms)}.")
    else:
        columns = price_columns.of(table.header, path)
        used = {term: index for term, index in columns.prices.items() if term in terms}
        entries = {t: _entries(table, rows, columns.types, i, path) for t, i in used.items()}
        notes += columns.described(table.header, used, path)
    if not entries[ON_DEMAND]:
        raise UsageError(f"{path} has no price below its header")
    return entries, table.decimal_mark


def _in_region(
    table: tables.Table, region: str | None, path: str, notes: list[str]
) -> list[tables.Row]:
    """Return the rows of a region. Without one, the file may price each type in only one."""
    rows = [(line, row + [""] * (len(table.header) - len(row))) for line, row in table.rows]
    names = list(map(tables.column_name, table.header))
    columns = [names.index(name) for name in ("regioncode", "region", "location") if name in names]
    if not columns:
        if region:
            notes.append(f"{path} does not say its region, so it is taken to be {region}.")
        return rows
    present = sorted({row[columns[0]] for _, row in rows} - {""})
    if not region:
        if len(present) > 1 and offer_files.is_header(table.header):
            raise UsageError(f"{path} has the regions {text.listed(present)}; choose with --region")
        if len(present) > 1:
            notes.append(f"{path} mixes the regions {text.listed(present)}; choose with --region.")
        return rows
    chosen = [row for row in rows if any(key(row[1][index]) == key(region) for index in columns)]
    if not chosen:
        raise UsageError(f"{path} has no prices for {region}; it has {text.listed(present)}")
    return chosen


def _entries(
    table: tables.Table, rows: list[tables.Row], name: int, price: int, path: str
) -> list[_Entry]:
    entries, header = [], table.header
    unit = _CURRENCY_IN_A_HEADING.search(header[price])
    if not price_columns.is_hourly(header[price]):
        raise UsageError(f"{path}: the column {header[price]!r} must be whole currency an hour")
    currency = next((i for i, cell in enumerate(header) if key(cell) == "currency"), None)
    for line, row in rows:
        where = f"{path}, cell {chr(ord('A') + price) if price < 26 else 'price '}{line}"
        if key(row[price]) in _NO_PRICE or re.fullmatch(r"\$0\.0+ [a-z]+ly", row[price]):
            continue
        pair = ",".join(row[price : price + 2])
        split = "," not in row[price] and re.fullmatch(r"[^\d.]*\d+,\d+\D*", pair)
        # Two whole prices side by side are no such thing.
        may_split = table.separator == "," and not price_columns.is_price(header[price + 1 :][:1])
        if any(row[table.width :]) or (may_split and split):
            raise UsageError(
                f"{where} (line {line}): {pair} may be one price, split in two by its decimal "
                "comma; write the price with a point, in no more cells than the header has"
            )
        if not row[name]:
            raise UsageError(f"{where} (line {line}): {row[price]!r} has no instance type")
        stated = unit[0] if unit else ""
        if currency is not None:
            stated = row[currency]
        entries.append(_entry(f"{where} (line {line})", row[name], row[price], stated))
    return entries


def _entry(where: str, name: str, cell: str, stated: str = "") -> _Entry:
    """Parse a price. `stated` is the currency that the header or another column gives."""
    amount, _, period = unicodedata.normalize("NFKC", cell).strip().rpartition(" ")
    if (hours := _HOURS.get(period.lower())) is None:
        amount = f"{amount} {period}"
    match = _CELL.fullmatch(amount.strip().lstrip("'+"))
    signs = list(filter(None, match.group("before", "after"))) if match else []
    if not match or not all(map(_is_currency, signs)):
        raise UsageError(f"{where}: {cell!r} is not a price per hour; write it as 0.34")
    currencies = {_SIGNS.get(sign.upper(), sign) for sign in [*signs, stated] if sign}
    if len(currencies) > 1:
        raise UsageError(f"{where} is in {' and '.join(sorted(currencies))}; give one currency")
    return _Entry(where, name, match["digits"].strip(), "".join(currencies), hours or 1)


def _is_currency(sign: str) -> bool:
    symbol = unicodedata.category(sign[-1]) == "Sc" and sign != "¢"
    return symbol or bool(re.fullmatch("[A-Z]{3}|usd|eur|kr|zł", sign))


def _amounts(entries: list[_Entry], marks: set[str]) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for entry in entries:
        amount = _amount(entry, marks) / entry.hours
        if amounts.setdefault(key(entry.name), amount) != amount:
            raise UsageError(
                f"{entry.where}: {entry.name} already has another price; keep one, or if they are "
                "for different regions, give --region"
            )
    return amounts


def _amount(entry: _Entry, marks: set[str]) -> float:
    digits, mark = entry.digits, tables.decimal_mark_shown(entry.digits)
    if mark is None and (own := re.findall("[.,]", digits)):
        if marks != set(own):
            raise UsageError(
                f"{entry.where}: {digits} could be {digits.replace(own[0], '')} or "
                f"{digits.replace(',', '.')}; write it as one of those, or with a fourth decimal"
            )
        mark = own[0]
    whole, _, fraction = digits.partition(mark or ".")
    plain = re.sub("[.,' ]", "", whole)
    if fraction:
        plain += f".{fraction}"
    tidy = re.fullmatch(r"[\de+-]*|\d{1,3}([.,' ]\d{3})+", whole, re.IGNORECASE)
    if not tidy or not re.fullmatch(r"[\de+-]*", fraction, re.IGNORECASE) or not float(plain):
        raise UsageError(f"{entry.where}: {digits!r} is not a price above zero; write it as 0.34")
    return float(plain)
