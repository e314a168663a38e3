"""Paths, URIs and glob patterns."""

import fnmatch
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinflow_env import gfile, paths, patterns


@pytest.mark.parametrize(
    ("uri", "parts"),
    [
        ("s3://bucket/a/b", ("s3", "bucket", "/a/b")),
        ("file:///a", ("file", "", "/a")),
        ("file://host", ("file", "host", "")),
        ("a.b1://", ("a.b1", "", "")),
        *[(plain, ("", "", plain)) for plain in ("/a", "", "://a", "1a://b", "a/b://c", "a+b://c", "a:/b", "é://a")],
    ],
)
def test_parse_uri(uri, parts):
    assert paths.parse_uri(uri) == parts


def test_clean():
    cases = {"": "", "//a//b/": "/a/b", "a/./b/../c": "a/c", "a/..": ".", "/../a": "/a", "../a/../..": "../.."}
    assert {path: paths.clean(path) for path in cases} == cases


def test_parts():
    assert [paths.join("/a", "/b"), paths.join("", "a/", "", "b"), paths.join("ram://", "b")] == [
        "/a/b",
        "a/b",
        "ram://b",
    ]
    assert [gfile.join("/a", "/b"), gfile.join("gs://a", "b", "c"), gfile.join(b"a", b"b")] == [
        "/b",
        "gs://a/b/c",
        b"a/b",
    ]
    dirnames = {"/a": "/", "a": "", "a/b": "a", "/a/b/": "/a/b", "s3://b/k": "s3://b/", "s3://b": "s3://b"}
    assert {path: paths.dirname(path) for path in dirnames} == dirnames
    extensions = {"a.tar.gz": "gz", "a.b/c": "", ".rc": "rc", "a.": "", "http://a.org": ""}
    assert {path: paths.extension(path) for path in extensions} == extensions


NAMES = ["*", "-", ".dot", "[x", "a", "ab", "b", "d", "new\nline", "{a,b}"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*", NAMES),
        ("**", NAMES),
        ("?", ["*", "-", "a", "b", "d"]),
        ("[a-c]", ["a", "b"]),
        ("[^a-c]", ["*", "-", "d"]),
        ("[!a]", ["*", "-", "b", "d"]),
        (r"[a\-d]", ["-", "a", "d"]),
        ("[d-a]", []),
        (r"\*", ["*"]),
        (r"\[*", ["[x"]),
        ("[x", []),
        ("a\\", []),
        ("{a,b}", ["{a,b}"]),
        ("a*/", ["a", "ab"]),
        ("a/", ["a/"]),
        ("new*e", ["new\nline"]),
        ("*/*", ["d/e"]),
        ("d?e", []),
        ("nothing", []),
    ],
)
def test_glob_syntax(pattern, names, tmp_path):
    (tmp_path / "d").mkdir()
    for name in {*NAMES, "d/e"} - {"d"}:
        (tmp_path / name).touch()
    assert gfile.glob(f"{tmp_path}/{pattern}") == [f"{tmp_path}/{name}" for name in names]


def test_glob_results_are_spelled_like_their_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("d[1]/f")
    assert gfile.glob(["*/f", r"d\[1]/*", b"*/f", ""]) == ["./d[1]/f", "d[1]/f", "./d[1]/f"]
    assert gfile.glob(f"file://{tmp_path}/*") == [f"file://{tmp_path}/d[1]"]
    assert gfile.glob("**/**/f", recursive=True) == ["./d[1]/f"]
    gfile.makedirs("ram://globbed/x")
    assert gfile.glob("ram://glob*/x") == ["ram://globbed/x"]


@given(
    st.lists(st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]", "[]a]", "[a-]", "[.-a]"]), max_size=6),
    st.text("ab.]-", max_size=6),
)
def test_patterns_agree_with_fnmatch_on_the_syntax_they_share(tokens, name):
    pattern = "".join(tokens)
    assert bool(patterns.compile_name(pattern).fullmatch(name)) == fnmatch.fnmatchcase(name, pattern)


def test_many_stars_do_not_backtrack_for_ever():
    assert not patterns.compile_name("*a" * 40 + "*b").fullmatch("a" * 200)
