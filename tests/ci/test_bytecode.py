"""The cache of compiled Python, in interpreters that may not write `.pyc` files."""

import subprocess
import sys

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
