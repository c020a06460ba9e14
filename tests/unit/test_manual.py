"""The manual's links lead somewhere, and it misses no setting."""

import re

import pytest

from percore import registry
from percore.cases import backends
from percore.settings.table import flag
from support.manual import MANUAL, PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_every_setting_and_option_is_documented():
    tables = [registry.measuring(name).settings_type for name in registry.MEASURING]
    flags = [
        flag(setting.name) for table in tables for setting in list(table.offered().values())[1:]
    ]
    assert not [
        name for name in flags if f"`{name}`" not in MANUAL and f"`--no{name[1:]}`" not in MANUAL
    ]
    keys = [line.partition("=")[0] for line in backends.option_help()[::2]]
    assert keys and not [key for key in keys if f"{key.replace('-compile.c', '.c')}`" not in MANUAL]
