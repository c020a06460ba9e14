"""The flags and the help of `percore load`."""

from __future__ import annotations

from percore.settings.load import LoadSettings

SETTINGS = LoadSettings
HELP = """Find the highest rate of arrivals that meets a latency target.

The rate is predicted from measured service times, and confirmed with real load if --budget
allows.

\b
For example:
  percore load model.onnx --p99 200ms --out load.json
"""
