"""The memos, and the sweep that keeps the cache from growing for ever."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelwatch.caches import (
    Memo,
    cache_folder,
    compiler_environment,
    entry_lock,
    keep_newest,
    revision_cache,
    sweep,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))


def aged(path, days):
    os.utime(path, (0, time.time() - days * 24 * 3600))
    return path


def entry(name, days):
    (cache_folder(name) / "content").touch()
    return aged(cache_folder(name), days)


@pytest.mark.parametrize(
    ("folder", "days"),
    {
        "triton": 30,
        "bytecode": 30,
        "builds/project": 30,
        "tuning/h100": 7,
        "inductor": 7,
        "revisions": 7,
    }.items(),
)
def test_each_kind_of_entry_is_dropped_at_its_age(folder, days):
    recent = entry(f"{folder}/recent", days - 1)
    entry(f"{folder}/old", days + 1)
    (file := cache_folder(folder) / "old file").touch()
    aged(file, days + 1)
    sweep()
    assert list(cache_folder(folder).iterdir()) == [recent]


def test_the_sweep_looks_once_a_day(tmp_path):
    sweep()
    old = entry("triton/old", 31)
    sweep()
    assert old.exists()
    aged(tmp_path / "swept", 1.1)
    sweep()
    assert not old.exists()


def test_using_a_revisions_cache_renews_it():
    old = entry("revisions/abc", 8)
    revision_cache("abc")
    sweep()
    assert (old / "content").exists()


def test_only_the_newest_builds_and_those_in_use_are_kept():
    builds = [entry(f"builds/project/{days}", days) for days in range(4)]
    with entry_lock(builds[3]):
        keep_newest(builds[0].parent, 2)
    assert [build.exists() for build in builds] == [True, True, False, True]


def test_a_memo_is_found_by_its_name_and_key_until_it_is_old(tmp_path):
    Memo("sizes", list[int], "a", 1).write([3])
    keys = [("sizes", "a", 1), ("sizes", "a", 2), ("other", "a", 1)]
    assert [Memo(name, list[int], *key).read() for name, *key in keys] == [[3], None, None]
    aged(next(tmp_path.rglob("*.json")), 31)
    sweep()
    assert Memo("sizes", list[int], "a", 1).read() is None


@pytest.mark.parametrize("content", [b"", b'{"a": 1', b'{"a": "text"}', b'{"\xff": 1}'])
def test_a_damaged_memo_is_a_miss_and_is_written_again(tmp_path, content):
    (memo := Memo("sizes", dict[str, int])).write({"a": 1})
    next(tmp_path.rglob("*.json")).write_bytes(content)
    assert memo.read() is None
    memo.update({"b": 2})
    assert memo.read() == {"b": 2}


def test_runs_that_update_one_memo_lose_nothing():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: Memo("sizes", dict[str, int]).update({str(n): n}), range(8)))
    assert Memo("sizes", dict[str, int]).read() == {str(n): n for n in range(8)}


def test_a_folder_that_the_config_gives_a_compiler_is_divided_by_revision(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path))
    names = ["TORCHINDUCTOR_CACHE_DIR", "DG_JIT_CACHE_DIR", "TRITON_CACHE_DIR"]
    chosen = dict.fromkeys(names, "/fast")
    base, head = (compiler_environment(revision, "python", chosen) for revision in "ab")
    assert all(base[name] != head[name] for name in names)
    assert (base["DG_JIT_CACHE_DIR"], head["DG_JIT_CACHE_DIR"]) == ("/fast/a", "/fast/b")
