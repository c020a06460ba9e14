"""AWS's offer file for EC2, which has a row for each way of buying each instance type."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from percore.inputs import tables
from percore.instance_types import ON_DEMAND, RESERVED

_LARGE_BYTES = 20 * 2**20  # One region's file has hundreds of megabytes.
_ROWS_ABOVE_THE_OFFERS = 6
# A plain Linux instance has these values, in whichever of the columns a file has.
_PLAIN = {
    "unit": "hrs",
    "operatingsystem": "linux",
    "tenancy": "shared",
    "preinstalledsw": "na",
    "capacitystatus": "used",
    "marketoption": "ondemand",
    "locationtype": "awsregion",
    "licensemodel": "nolicenserequired",
}
# It is the shortest commitment, and its whole cost is in its hourly price.
_RESERVATION = {
    "leasecontractlength": "1yr",
    "purchaseoption": "noupfront",
    "offeringclass": "standard",
}


def is_header(row: list[str]) -> bool:
    """Return whether a row is the header of an offer file."""
    return {"termtype", "priceperunit", "instancetype"} <= set(map(tables.column_name, row))


def shortened(path: str, wanted: Collection[str]) -> str | None:
    """Return a large offer file's header and its rows for some types; or else None."""
    if not os.path.isfile(path) or os.path.getsize(path) < _LARGE_BYTES:
        return None
    names = re.compile(b"|".join(re.escape(tables.key(name).encode()) for name in wanted))
    with open(path, "rb") as file:
        top = list(islice(file, _ROWS_ABOVE_THE_OFFERS))
        if b"PricePerUnit" not in b"".join(top):
            return None
        rows = (line for line in file if b"Linux" in line and names.search(line))
        return b"".join([*top, *rows]).decode(errors="replace")


def offers(
    header: list[str], rows: Iterable[tables.Row]
) -> Iterator[tuple[int, str, str, str, str]]:
    """Yield the line, the term, the type, the price and the currency of each plain offer."""
    names = list(map(tables.column_name, header))
    for line, row in rows:
        cells = dict(zip(names, row, strict=False))
        term = {"ondemand": ON_DEMAND, "reserved": RESERVED}.get(tables.key(cells["termtype"]))
        needed = _PLAIN | _RESERVATION if term == RESERVED else _PLAIN
        is_plain = all(tables.key(cells.get(name) or own) == own for name, own in needed.items())
        if term and is_plain and cells["instancetype"] and cells["priceperunit"].strip("0.,"):
            yield (
                line,
                term,
                cells["instancetype"],
                cells["priceperunit"],
                cells.get("currency", ""),
            )


def described(terms: Collection[str]) -> str:
    """Say which of the file's prices are taken."""
    line = "the prices of Linux on shared hardware, on demand"
    if RESERVED in terms:
        return f"{line}, and reserved for one year (standard, no upfront). It has no spot prices"
    return f"{line}. Reserved prices count with --traffic"
