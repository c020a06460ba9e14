"""The flags and the help of `percore run`."""

from __future__ import annotations

from percore.settings.table import Settings

SETTINGS = Settings
HELP = """Measure the set-ups that you name on every core, and say which is fastest.

With no model, it measures the built-in resnet50. A flag can take a list with commas, and every
combination is measured.

\b
For example:
  percore run model.onnx --layout 2x1,1x2 --batch 1,8
"""
