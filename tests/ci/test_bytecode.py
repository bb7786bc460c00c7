"""The cache of compiled Python, in interpreters that may not write `.pyc` files."""

import subprocess
import sys

from kernelwatch.bytecode import compiling_ahead

SCRIPT = """
import sys
from pathlib import Path
from kernelwatch.bytecode import cache_bytecode

cache_bytecode(Path(sys.argv[1]))
sys.path.insert(0, sys.argv[2])
sys.addaudithook(lambda event, _: event == "compile" and print("compiled", end=" "))
import module
print(module.value(), module.value.__code__.co_filename)
"""


def test_a_file_is_compiled_once_wherever_it_lies_and_again_when_it_changes(tmp_path):
    (cache := tmp_path / "cache").mkdir()

    def imported(folder, value):
        (file := tmp_path / folder / "module.py").parent.mkdir(exist_ok=True)
        file.write_text(f"def value(): return {value}")
        command = [sys.executable, "-Bc", SCRIPT, cache, file.parent]
        return subprocess.check_output(command, text=True).strip().removesuffix(f" {file}")

    assert imported("one", 1) == "compiled 1"
    assert imported("two", 1) == "1"
    assert imported("two", 2) == "compiled 2"
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:20])
    assert imported("two", 2) == "compiled 2"


def test_a_new_package_is_compiled_ahead_once(tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    (tmp_path / "large" / "tests").mkdir(parents=True)
    texts = {"__init__": "", "old": "print 'words'", "tests/test_it": "x = 1"}
    texts |= {f"part{n}": f"def value(): return {n}" for n in range(5)}
    for name, text in texts.items():
        (tmp_path / "large" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for _ in range(2):
        with compiling_ahead(cache, ["large", "absent"], 3):
            (tmp_path / "module.py").write_text(texts["part3"])
        assert len(list(cache.iterdir())) == 6
        (tmp_path / "large" / "late.py").write_text("late = 1")
    command = [sys.executable, "-Bc", SCRIPT, cache, tmp_path]
    assert subprocess.check_output(command, text=True).strip() == f"3 {tmp_path / 'module.py'}"
