"""The pipe from a child loses nothing."""

import json
import sys

from hypothesis import given
from hypothesis import strategies as st

from percore.host.process import Child, stop
from support.running import CPUS

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def test_messages_arrive_whole_however_the_pipe_splits_them(monkeypatch):
    child = Child("c", "loading", sys.executable, {"cpus": CPUS, "job": "probe"}, 1, {})

    @given(st.lists(json_values, max_size=4), st.integers(1, 40))
    def check(values, size):
        messages = [{"event": "counted", "value": value} for value in values]
        data = "".join(f"\n{json.dumps(message)}\n" for message in messages).encode()
        child.inbox.clear()
        for start in range(0, len(data), size):
            with monkeypatch.context() as patch:
                patch.setattr("os.read", lambda *_, at=start: data[at : at + size])
                child.read()
        assert child.inbox == messages and not child.failure

    try:
        check()
    finally:
        stop([child])
