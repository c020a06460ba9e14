"""Writes the reference's flags and the result's schema from the code. Run it with `make docs`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import typer

import percore
import percore.results
from percore import registry
from percore.cases import backends
from percore.cli.app import app
from percore_workers.runtimes import BUILT_IN

DOCS = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"
# A field's comment stands above it, or at the end of its line.
_FIELD = re.compile(r"^((?: {4}#.*\n)*) {4}(\w+): .*?(?: {2}# (.*))?$", re.M)
_CODE = re.compile(r"`[^`]*`|(?<![\w-])--[a-z][a-z0-9-]*")


def reference() -> str:
    """Return the reference page, with its written beginning and the current flags."""
    written = (DOCS / "reference.md").read_text().partition(MARK)[0]
    return "\n".join([written + MARK, *_flags(), *_options()])


def schema() -> str:
    """Return the result's JSON Schema, in which each field's comment is its description."""
    whole = percore.Result.model_json_schema()
    records = {**whole["$defs"], "Result": whole}
    comments = _field_comments()
    for name, record in records.items():
        inherited = [name, "ModelRecord", "Sized"] if name in ("Case", "Part") else [name]
        for field, about in record["properties"].items():
            found = [comments[owner, field] for owner in inherited if (owner, field) in comments]
            if found:
                about["description"] = found[0]
    return json.dumps(whole, indent=1) + "\n"


def _field_comments() -> dict[tuple[str, str], str]:
    comments = {}
    for path in Path(percore.results.__file__).parent.glob("*.py"):
        for name, body in re.findall(r"^class (\w+)(.*?)(?=^\S|\Z)", path.read_text(), re.M | re.S):
            for above, field, beside in _FIELD.findall(body):
                if words := f"{above.replace('#', '')} {beside}".split():
                    comments[name, field] = " ".join(words)
    return comments


def _flags() -> list[str]:
    """List each flag under the first command that has it.

    The commands that share the table of settings change only a flag's default, which matters for
    `--budget`. Any other command may give a flag another meaning, as `plan` does to `--same-model`,
    so its flag is listed again if the help differs.
    """
    group: Any = typer.main.get_command(app)
    helps: dict[str, str] = {}
    lines = []
    for name in (*registry.MEASURING, *registry.OTHERS):
        shares_settings = name in (*registry.MEASURING, *registry.PIPELINES)
        command, entries = name.replace("_", "-"), []
        for flag in group.commands[command].params:
            if flag.param_type_name != "option" or flag.hidden:
                continue
            is_shared = shares_settings and flag.opts[0] not in ("--budget", "--same-model")
            if flag.opts[0] in helps and (is_shared or helps[flag.opts[0]] == flag.help):
                continue
            helps.setdefault(flag.opts[0], flag.help)
            typed = "/".join([*flag.opts, *flag.secondary_opts])
            entries.append(_entry(typed if flag.is_flag else f"{typed} {flag.metavar}", flag.help))
        if entries:
            lines += [f"## Flags of `{command}`", "", *entries, ""]
    return lines


def _options() -> list[str]:
    """List the built-in backends' options. Backends that have one alike share its line."""
    keys: dict[tuple[str, str], list[str]] = {}
    for name in BUILT_IN:
        for key, option in backends.find(name).about.options.items():
            values = dict.fromkeys([option.default or "TEXT", *(option.choices or ["TEXT"])])
            keys.setdefault(("|".join(values), option.help), []).append(f"{name}.{key}")
    entries = [
        _entry(f"{'`, `'.join(names)}={values}", help) for (values, help), names in keys.items()
    ]
    return ["## Keys of `--option`", "", "The first value is the default.", "", *entries, ""]


def _entry(typed: str, help: str) -> str:
    marked = _CODE.sub(lambda match: f"`{match[0].strip('`')}`", help)
    return f"- `{typed}`: {marked}"


if __name__ == "__main__":
    for file, content in {"reference.md": reference(), "result.schema.json": schema()}.items():
        (DOCS / file).write_text(content)
