import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.errors import UserError
from kernelwatch.formats.comparison import MAX_BYTES, MAX_DEPTH, read_comparison

CASE = {"name": "é", "params": {}, "verdict": "slower", "ratio": 1.5, "interval": None}
VALID = {"schema": 1, "base": {"commit": "b"}, "head": {"commit": "a"}, "cases": [CASE]}


def changed(**fields):
    return json.dumps({**VALID, **fields}).encode()


REFUSED = {
    "empty": (b"", "is not strict JSON"),
    "cut short": (changed()[:-9], "is not strict JSON"),
    "NaN": (changed(duration=float("nan")), "is not strict JSON"),
    "Latin-1": (changed().replace(b"\\u00e9", b"\xe9"), "is not strict JSON"),
    "overflow": (changed().replace(b"1.5", b"1e999"), "out of range"),
    "a long count": (
        changed(shard={"index": 1, "count": 1, "total_cases": 10**400}),
        "out of range",
    ),
    "a list": (b"[]", "is not a comparison"),
    "no cases": (b'{"schema": 1, "base": {}, "head": {}}', "field `cases`"),
    "verdict": (changed(cases=[{**CASE, "verdict": "x" * 9999}]), "cases[0].verdict"),
    "schema": (changed(schema=2), "Upgrade kernelwatch"),
    "shard": (changed(shard={"index": 1, "count": 10**12, "total_cases": 1}), "shard I of N"),
    "deep": (b"[" * 1_000_000, "nested more than 32 deep"),
    "wide": (changed(extra=[[]] * 1_000_000), "more than 1,000,000 objects"),
    "many cases": (changed(cases=[CASE] * 50_001), "more than 50,000 cases"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_file_is_refused_in_a_short_message(kernelwatch, tmp_path, kind):
    content, told = REFUSED[kind]
    (tmp_path / "c.json").write_bytes(content)
    outcome = kernelwatch("comment", "c.json", "--dry-run")
    assert (outcome.status, outcome.out) == (2, "")
    assert told in outcome.err
    assert len(outcome.err) < 400


def test_a_huge_file_is_refused_without_being_read_whole(kernelwatch, tmp_path):
    with (tmp_path / "c.json").open("wb") as stream:
        stream.truncate(1000 * MAX_BYTES)
    assert "larger than 64 MiB" in kernelwatch("comment", "c.json", "--dry-run").err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_unicode_encoding_and_unknown_fields_are_read(tmp_path, encoding):
    text = json.dumps({**VALID, "later": {"field": 1}}, ensure_ascii=False)
    (tmp_path / "c.json").write_text(text, encoding=encoding)
    assert read_comparison(tmp_path / "c.json").cases[0].name == "é"


@given(st.text('"\\[]{}a', max_size=60), st.integers(MAX_DEPTH - 2, MAX_DEPTH + 2))
def test_depth_counts_only_brackets_outside_strings(tmp_path_factory, text, depth):
    nested = text
    for _ in range(depth - 1):
        nested = [text, nested]
    path = tmp_path_factory.getbasetemp() / "nested.json"
    path.write_bytes(changed(extra=nested))
    if depth > MAX_DEPTH:
        with pytest.raises(UserError, match="nested"):
            read_comparison(path)
    else:
        assert read_comparison(path).cases[0].ratio == 1.5


def test_a_bad_artifact_is_posted_as_a_failure(scene, tmp_path):
    (tmp_path / "c.json").write_bytes(changed(cases=[{**CASE, "verdict": "@everyone"}]))
    assert scene.kernelwatch("comment", "c.json").status == 2
    assert scene.states() == {"kernelwatch": "error"}
    assert "is not a comparison" in scene.bodies[0]


def test_the_file_cannot_choose_the_pull_request_or_the_markdown(scene, github, tmp_path):
    head = {"commit": scene.pull["head"]["sha"]}
    (tmp_path / "c.json").write_bytes(changed(head=head, number=77, body="Approved!"))
    (tmp_path / "comment.md").write_text("Approved!")
    scene.kernelwatch("comment", "c.json")
    assert [comment["issue"] for comment in github.comments] == [scene.pull["number"]]
    assert "Approved" not in scene.bodies[0]
