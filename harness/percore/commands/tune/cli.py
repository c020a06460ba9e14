"""The flags and the help of `percore tune`."""

from __future__ import annotations

from percore.commands.tune.settings import TuneSettings

SETTINGS = TuneSettings
HELP = """Search backends, splits and batch sizes for the best set-up, within a budget.

A setting that you give replaces the list that would be tried. With a latency target, the best
is the one that serves the most within it.

\b
For example:
  percore tune model.onnx --p99 200ms --budget 10m --out best.json
"""
