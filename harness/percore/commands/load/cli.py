"""The flags and the help of `percore load`."""

from __future__ import annotations

from percore.settings.load import LoadSettings

SETTINGS = LoadSettings
HELP = """Find the highest rate of requests that meets a latency target.

It estimates the limit, and then proves a rate just under it with real load, as far as --budget
allows.

\b
For example:
  percore load model.onnx --p99 200ms --out load.json
"""
