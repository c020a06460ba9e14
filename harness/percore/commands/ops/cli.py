"""The flags and the help of `percore ops`."""

from __future__ import annotations

from percore.commands.ops.settings import OpsSettings

SETTINGS = OpsSettings
HELP = """Compare runtimes on single operators.

The cases are generated, or come from a FOLDER of ONNX backend test cases.
"""
