"""The flags and the help of `percore tune`."""

from __future__ import annotations

from percore.commands.tune.settings import TuneSettings

SETTINGS = TuneSettings
HELP = """Search runtimes, layouts and batch sizes for the best set-up.

A setting that you give replaces the list that would be tried. With a latency target, the best
is the one that serves the most within it.

\b
For example:
  percore tune model.onnx --p99 200ms --budget 10m --out best.json
"""
