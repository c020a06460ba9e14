"""Starts every child, as `PYTHON bootstrap.py`.

The interpreter may be a vendor's, with percore not installed. So this package, and any that
supplies a backend, is imported by location, and nothing that lies beside it becomes importable.
"""

from __future__ import annotations

import gc
import importlib.util
import os
import sys


def import_by_location(location: str) -> None:
    """Import a package (a folder) or a lone module (a file) under its own name."""
    name = os.path.splitext(os.path.basename(location))[0]
    file = os.path.join(location, "__init__.py") if os.path.isdir(location) else location
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{location} is not a Python package or module")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    # Left on the path, our `inputs` or `models` would shadow a user's module of that name.
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    import_by_location(here)

    from percore_workers.process.child import main

    main(import_by_location)
    gc.freeze()  # Otherwise exiting searches all of a runtime's objects for cycles.
