"""The flags and the help of `percore run`."""

from __future__ import annotations

from percore.settings.table import Settings

SETTINGS = Settings
HELP = """Measure models on every core, and say which split wins.

With no model, the built-in resnet50. Comma lists multiply into cases.

\b
For example:
  percore run model.onnx --layout 2x1,1x2 --batch 1,8
"""
