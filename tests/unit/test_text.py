"""Short names for servers' commands and URLs, and the rounding of rates."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore import text

LONG = "server:KEY=${KEY} /opt/venv/bin/python /srv/%s/app.py --port {port} --model /m/net.onnx %s"


@pytest.mark.parametrize(
    "model, short",
    [
        ("server:python /a/b.py {port}", "server:python /a/b.py {port}"),
        (LONG % ("old", "-t 2"), "server:python app.py --model net.onnx -t 2"),
        (LONG % ("old", "-t 2 --cache-ram 0"), "server:python app.py --model net.onnx -t 2 ..."),
        ("http://host:8000/v2/net.onnx/infer", "http://host:8000/v2/net.onnx/infer"),
        ("http://host:8000/embed?" + "a" * 60, "http://host:8000/embed?..."),
        ("a/b/net.onnx", "net.onnx"),
    ],
)
def test_only_a_long_name_of_a_server_is_shortened(model, short):
    assert text.without_folders(model) == short


def test_servers_that_look_alike_are_named_by_what_differs():
    folders = text.short_names([LONG % ("old", ""), LONG % ("new", "")])
    assert list(folders.values()) == ["server:... /srv/old/app.py", "server:... /srv/new/app.py"]
    flags = text.short_names([LONG % ("a", f"--threads {n} " + "--flag " * 9) for n in (2, 4)])
    assert list(flags.values()) == ["server:... --threads 2", "server:... --threads 4"]


@given(st.lists(st.text(" \n/-=ab{}'", max_size=150), min_size=1, max_size=4, unique=True))
def test_short_names_of_servers_differ_and_stay_as_they_are(commands):
    names = list(text.short_names(f"server:{command}" for command in commands).values())
    assert len(set(names)) == len(commands)
    assert all(len(name) <= 48 and text.without_folders(name) == name for name in names)


@pytest.mark.parametrize(
    ("rate", "shown"),
    [(209.6, "209"), (1234.9, "1,234"), (0.7 * 0.1, "0.0700"), (99.99, "99.9"), (None, "-")],
)
def test_a_rate_that_must_not_be_exceeded_is_never_rounded_up(rate, shown):
    assert text.rounded_down(rate) == shown
