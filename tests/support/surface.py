"""What a program can depend on, as plain data.

`python -m support.surface`, run in a release's checkout, wrote `tests/data/release-1.surface`.
"""

import dataclasses
import inspect

import typer

import percore
from percore.cli.commands import app
from percore_workers.models import feeds
from percore_workers.runtimes import BUILT_IN, backend_at, base

PLUG_IN_NAMES = ["Backend", "Option", "Runner", "Stopwatch", "Task", "Worker"]


def parameters(function):
    """Each parameter's place if it has one, its name, and its default."""
    described = []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = place if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else parameter.kind.name
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        # A caller that gives an argument is not broken when it gains a default.
        described += [f"{where}:{parameter.name}{default}", f"{where}:{parameter.name}"]
    return described


def members(name, value):
    yield name
    if inspect.isfunction(value) or (inspect.isclass(value) and dataclasses.is_dataclass(value)):
        yield from (f"{name}({parameter})" for parameter in parameters(value))
    if inspect.isclass(value):
        yield from (f"{name}.{field}" for field in getattr(value, "model_fields", ()))
        for key, member in vars(value).items():
            if not key.startswith(("_", "model_")):
                yield from members(f"{name}.{key}", member)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"percore {name}"
        for parameter in command.params:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            yield from (f"percore {name} {flag}" for flag in spellings if flag.startswith("-"))


def options():
    for name, address in BUILT_IN.items():
        for key, option in backend_at(address).options.items():
            yield f"--option {name}.{key} defaults to {option.default}"
            yield from (f"--option {name}.{key}={choice}" for choice in option.choices)


def surface():
    named = {f"percore.{name}": getattr(percore, name) for name in percore.__all__}
    named |= {f"{base.__name__}.{name}": getattr(base, name) for name in PLUG_IN_NAMES}
    named |= {f"{base.__name__}.COPIES": base.COPIES, f"{feeds.__name__}.load": feeds.load}
    lines = [line for name, value in named.items() for line in members(name, value)]
    schema = percore.Result.model_json_schema()["$defs"]
    fields = [f"file: {name}.{key}" for name in schema for key in schema[name]["properties"]]
    return sorted({*lines, *flags(), *options(), *fields})


if __name__ == "__main__":
    print("\n".join(surface()))
