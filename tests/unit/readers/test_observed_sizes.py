"""`--sizes`, `--buckets` and files of texts, as people type and save them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from percore.errors import UsageError
from percore.readers import observed_sizes, texts
from percore.settings import table, toml_file
from percore.settings.words import words_for
from percore.sizes import mix


def read(typed):
    sizes = observed_sizes.read(table.parse({"sizes": typed})["sizes"])
    return sizes.dimensions, sizes.values, sizes.shares


CLEAN = ["n"], [[5], [1024]], [0.75, 0.25]


@pytest.mark.parametrize(
    "typed",
    [
        "n=5:3,1024:1",
        " n = 1024: 25%; 5: 75% ",
        "n=5:0.75,1024:.25,7:0",
        "n=5,5,1024,5",
        {"n": {5: 3, 1024: 1}},
        {"n": np.array([5, 1024, 5, 5])},
    ],
)
def test_weights(typed):
    assert read(typed) == CLEAN


@pytest.mark.parametrize(
    ("typed", "content"),
    [
        ("n=f", "5\n5\n1024\n5"),
        ("n=f", '\r\n5.0\r\n# a comment\r\n 5 \r\n\r\n1,024\r\n"5"\r\n'),
        ("n=f", "Lengths in May\n\ntokens\n5\n5\ntokens\n1,024\n5\n"),
        ("n=f", "time,request_id,tokens\n1.5,1,5\n1.6,2,5\n1.7,3,1024\n1.8,4,5\n"),
        ("n=f", "timestamp (ms),n\n70,5\n80,5\n95,1024\n99,5\n"),
        ("n=f", "bytes,N\n9,5\n9,5\n9,1024\n9,5\n"),
        ("n=f", "query,n\na,\ntotal,5\nc,5\nd,5\ne,1024\n"),
        ("f", "n,count\n5,3\n1024,1\n"),
        ("f", "My traffic;;\n;;\nCount;N (tokens);\n0,75;5;\n0,25;1.024;\n;;\n"),
        ("f", 'n\tcount\n5\t"3,000"\n1024\t1000\n'),
        ("f", ',query,n\n0,"a,\nb",5\n1,c,5\n2,d,1024\n3,e,5\n'),
        ("f", "n\n5\n5\n5\n1024\n"),
        ("n=f", "5.000000000000000000e+00\n" * 3 + "1.024000000000000000e+03\n"),
        ("f", "query,n\na,5\n#tag,5\n# a comment\nb,5\n#other,1024\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files(typed, content, encoding):
    Path("f").write_bytes(content.encode(encoding))
    assert read(typed) == CLEAN


@pytest.mark.parametrize("heading", ["n", "freq", "proportion", "Number of requests", "%"])
@pytest.mark.parametrize("typed", ["f", "length=f"])
def test_sizes_are_weighted_by_their_counts(typed, heading):
    Path("f").write_text(f"length,{heading}\n5,75\n1024,25")
    assert read(typed) == (["length"], *CLEAN[1:])


@pytest.mark.parametrize(
    "header",
    [
        "length,Anzahl",
        "length,件数",
        "tokens,cnt",
        "length,COUNT(id)",
        "length,len_count",
        "length,N",
        "length,#",
        "length,size",
        "length,len",
    ],
)
def test_a_column_that_could_be_of_counts_is_not_dropped(header):
    Path("f").write_text(f"{header}\n5,3\n1024,1")
    with pytest.raises(UsageError, match=rf"'length=f#{re.escape(header)}' .*\(mean 259.8\)"):
        read("length=f")
    with pytest.raises(UsageError, match=re.escape(f"f#{header}")):
        read("f")
    assert read(f"length=f#{header}")[1:] == CLEAN[1:]
    assert read(f"length=f#{header.split(',')[0]}")[2] == [0.5, 0.5]


def test_a_log_in_json_lines_gives_any_of_its_fields():
    rows = [{"time": 0.5, "usage": {"prompt_tokens": n, "tokens": 7}} for n in (5, 5, 1024, 5)]
    Path("f").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(UsageError, match=r"n=f#usage\.prompt_tokens"):
        read("n=f")
    assert read("n=f#usage.prompt_tokens") == CLEAN


def test_a_failed_request_in_burstgpts_trace_has_no_size():
    rows = (f"{at},{tokens},1" for at, tokens in enumerate([5, 5, 0, 1024, 5]))
    Path("f").write_text("\n".join(["Timestamp,Request tokens,Response tokens", *rows]))
    assert read("n=f#Request tokens") == CLEAN


def test_the_order_of_dimensions_does_not_make_other_work():
    tall = observed_sizes.read(["h=4,8", "w=2,3"])
    assert mix.same(tall, observed_sizes.read(["w=2,3", "h=4,8"]))
    assert not mix.same(tall, observed_sizes.read(["w=4,8", "h=2,3"]))


def test_a_table_keeps_its_dimensions_together_and_two_flags_do_not():
    Path("f").write_text("Height,Width\n2,4\n6,8\n")
    assert read("f") == (["height", "width"], [[2, 4], [6, 8]], [0.5, 0.5])
    assert read(["height=f", "width=f"])[1] == [[2, 4], [2, 8], [6, 4], [6, 8]]


@pytest.mark.parametrize(
    ("typed", "content", "message"),
    [
        ("16:70,64:30", "", "needs the name of its dimension"),
        ("n=16:70,64", "", "only some sizes have a weight"),
        ("n=0:1", "", "not a size above 0"),
        (["n=1", "n=2"], "", "gives n twice"),
        ("n=absent", "", "cannot read absent"),
        ("n=f", "", "holds no size"),
        ("f", "5\n6\n", "no header.*--sizes sequence_length=f"),
        ("n=f", "5\n6\nlong\n7\n", "line 3: 'long' is not a whole number"),
        ("n=f", "5\n6.5\n", "line 2: '6.5'"),
        ("n=f", "16,70\n64,30\n", "has no header.*give the columns a header\\. It"),
        ("n=f", "16,700\n64,300\n", "could be one size, or a size and its count"),
        ("n=f", "16,700\n64,300", "could be one size, or a size and its count"),
        ("n=f", "  70 128\n  30 256\n", "could be one size, or a size and its count"),
        ("n=512,1,024", "", "write '1,024' without its comma"),
        ("n=f", "5\n1.25e+01\n", "line 2: '1.25e"),
        ("f", "n,count\n5,3\n#N/A,90\n", "line 3: '#N/A'"),
        ("f", "h,w\n,4\n2,4\n6,8\n", "line 2: ''"),
        ("f", "h,w\nNaN,4\n2,4\n6,8\n", "line 2: 'NaN'"),
        ("n=f", "a,b\n1,2\n", "--sizes 'n=f#b,a'   n 2"),
        ("f", "n,count\n5,3\nTotal,3\n", "line 3: 'Total'"),
        ("n=f", "id,n\na,5\nb,6\nTotal,11\n,\n", "line 4 is a total"),
        ("n=f", "id,n\na,NaN\nb,5\n", "line 2: 'NaN'"),
        ("n=f", "7\n" * 20 + "140", "line 21 is a total"),
        ("n=f", "n,weight,count\n5,1,3\n9,1,1", "n=f#n,count"),
        ("f", "height,width,cnt\n2,4,9\n2,8,1", "one column headed count"),
        ("n=f#c", "a,b\n1,2\n", "needs a header with c"),
        ("f", "n,count\n5,-3\n", "line 2: '-3' is not a count"),
        ("f", "n,count\n5,3\n6\n", "line 3: '' is not a count"),
    ],
)
def test_what_is_refused(typed, content, message):
    Path("f").write_text(content)
    with pytest.raises(UsageError, match=message):
        read(typed)


def test_buckets_and_batching():
    given = {"buckets": ["None, 256/32 / 64", "AUTO", [8, 4], "4x6/8X9"], "batching": "By_Size"}
    assert table.parse(given) == {
        "buckets": ["none", "32/64/256", "auto:3", "4/8", "4x6/8x9"],
        "batching": ["by-size"],
    }
    for bad in ("auto:0", "32/", "0", "4x9/8x6", "/".join(map(str, range(1, 18)))):
        with pytest.raises(UsageError, match="--buckets"):
            table.parse({"buckets": bad})


def test_an_experiments_files_lie_beside_it_and_its_command_can_be_typed():
    Path("sub").mkdir()
    Path("sub/e.toml").write_text('models = ["resnet50"]\n[sizes]\nh = "h.txt"\nw = {4 = 1}\n')
    settings = toml_file.read("sub/e.toml")
    words = words_for(table.Settings, settings | {"buckets": ["none", "4/8"]})
    assert words[2:] == ["--sizes", "h=sub/h.txt", "--sizes", "w=4:1", "--buckets", "none,4/8"]


def test_texts():
    lines = ['"a"', '{"id": 1, "Text": "b", "x": "y"}', "", '{"query": "c"}', '["d", "e"]']
    Path("t.jsonl").write_text("\n".join([*lines, '{"text": "f", "text_pair": "g"}']))
    assert texts.read("t.jsonl") == (["a", "b", "c", ["d", "e"], ["f", "g"]], 5)
    for line, message in (("plain", "line 2 is not JSON"), ('{"a": "", "b": ""}', "has a and b")):
        Path("t.jsonl").write_text(f'"a"\n{line}')
        with pytest.raises(UsageError, match=message):
            texts.read("t.jsonl")


@pytest.mark.parametrize(
    "line",
    [
        '{"id": "a1", "text": null}',
        '{"id": "a1", "messages": [{"content": "b"}]}',
        '{"query": "a", "documents": ["b", "c"]}',
        '{"text": "a", "text_pair": ["b", "c"]}',
        '{"text_pair": "b"}',
    ],
)
def test_no_other_string_is_taken_for_a_text_that_is_missing(line):
    Path("t.jsonl").write_text(line)
    with pytest.raises(UsageError, match='line 1 needs a string as "text"'):
        texts.read("t.jsonl")


def test_a_sample_of_texts_that_alternate_has_both_kinds(monkeypatch):
    monkeypatch.setattr(texts, "MOST_TEXTS", 1000)
    Path("t.txt").write_text("a query\na long passage\n" * 1000)
    sample, count = texts.read("t.txt")
    assert (len(sample), count) == (1000, 2000) and 450 < sample.count("a query") < 550


def test_an_empty_column_of_counts_does_not_make_every_size_as_common():
    Path("f").write_text("n,count\n5,\n1024,\n")
    with pytest.raises(UsageError, match="line 2: '' is not a count"):
        observed_sizes.read(["n=f"])


@pytest.mark.parametrize("first", ["length,count\nabc,5\n64,3\n128,9", "length\n1x2\n64\n128"])
def test_a_damaged_first_size_is_named_and_is_not_the_header(first):
    Path("f").write_text(first)
    with pytest.raises(UsageError, match=r"line 2: '(abc|1x2)' is not a whole number"):
        observed_sizes.read(["length=f"])
