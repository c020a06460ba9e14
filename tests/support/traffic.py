"""A day of traffic at two rates, and the prices of one instance type."""

from datetime import datetime, timedelta, timezone

DAY = [190] * 16 + [950] * 8
MOMENTS = [datetime(2026, 1, 13, tzinfo=timezone.utc) + timedelta(hours=n) for n in range(24)]
PRICES = {"t": {"on_demand": 1, "reserved": 0.6, "spot": 0.3}}


def lines(header, row):
    return "\n".join([header, *map(row, MOMENTS, DAY)])
