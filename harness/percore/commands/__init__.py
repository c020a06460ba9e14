"""The commands, each a package.

Its `cli.py` has the flags, and its `settings.py` any settings. Both are imported by `percore
--help`, so they leave heavy imports to `command.py`, which does the work.

To add a command, make the package `NAME/`, and list it in `registry.py` and in the layers of
`pyproject.toml`. To offer its function as `percore.NAME`, list that in `percore/__init__.py`.
`ops/` is a short example. The package has these files:

- `cli.py` has the function `NAME`, whose signature gives the flags and whose docstring is the help.
  A command that only measures has `SETTINGS` and `HELP` in place of that function.
- `command.py` has the Python function. If the command measures, it also has a subclass of
  `MeasuringCommand` that is named after the command, and overrides what differs from `run`.
- `settings.py` has a measuring command's subclass of `Settings`, whose `kind` is NAME. Each field
  from `setting()` or `switch()` becomes a flag, a TOML key and a Python argument.
- `report.py` returns blocks from `reports/document.py`. A command whose answer is not a result
  subclasses `Report` from that file, and lists the subclass in the registry.

A measuring command gets experiment files, locks, compiling, saving, `--resume`, `--ray` and every
report format from the shared code.
"""
