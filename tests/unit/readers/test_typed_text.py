"""Text files, in the encodings that people save them in."""

from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from percore.readers import typed_text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text("ab01;,$ €£éü¥\n", max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_text_is_read_as_it_was_saved(text, encoding):
    Path("f").write_bytes(f"type,price\n{text}".encode(encoding))
    assert typed_text.read("f") == f"type,price\n{text}"


def test_a_byte_that_windows_does_not_define_spoils_nothing_else(tmp_path, caplog):
    (tmp_path / "f").write_bytes(b"c7i.large;1\xa0200,5;\x81")
    assert typed_text.read("f").startswith("c7i.large;1 200,5;") and not caplog.records
