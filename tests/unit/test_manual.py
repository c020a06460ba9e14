"""The manual stays short, its links lead somewhere, and its reference follows the code."""

import json
import re
import runpy

import pytest

import percore
from percore import registry
from percore.cases import backends
from percore.settings.table import flag
from support.manual import MANUAL, PAGES
from support.running import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))


def test_the_manual_stays_short():
    assert len(PAGES) <= 15
    assert len(MANUAL.split()) <= 16_000
    assert len(PAGES[0].read_text().split()) < 900


def test_the_readme_lists_every_page():
    assert not [page for page in PAGES[1:] if f"](docs/{page.name}) |" not in PAGES[0].read_text()]


def test_the_code_names_only_pages_that_exist():
    folders = ("harness", "workers", "bench", "examples")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    files += [*ROOT.glob("examples/*.toml"), ROOT / "Makefile"]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and not [name for name in named if not (ROOT / name).exists()]


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "bench/README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == GENERATOR["reference"](), "run: make docs"


def test_the_schema_is_current_and_describes_its_fields():
    published = (ROOT / "docs/result.schema.json").read_text()
    assert published == GENERATOR["schema"](), "run: make docs"
    case = json.loads(published)["$defs"]["Case"]["properties"]
    assert case["whole_instance"]["description"] == "Every core was used."
    assert all("description" in case[field] for field in ("id", "throughput", "padding"))


def test_every_setting_option_and_public_name_is_documented():
    tables = [registry.measuring(name).settings_type for name in registry.MEASURING]
    names = [flag(name) for table in tables for name in list(table.offered())[1:]]
    names += [line.partition("=")[0] for line in backends.option_help()[::2]]
    names += [name for name in percore.__all__ if not name.startswith("_")]
    assert not [name for name in names if not re.search(rf"`{name}[`/=( ]", MANUAL)]
