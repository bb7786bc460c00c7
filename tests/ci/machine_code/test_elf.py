import random
import struct

import pytest

from kernelwatch.fingerprints.code import Module
from kernelwatch.machine_code.cubin import Build, code_sections, machine_code_hash
from kernelwatch.machine_code.elf import size_of_elf
from kernelwatch.machine_code.tools import Unreadable

NAMES = b"\0.text.k\0.nv.constant0.k\0"
# Each one's name, kind, flags, link, info and content.
SECTIONS = [
    (0, 3, 0, 0, 0, NAMES),
    (1, 1, 6, 0, 0, b"instructions"),
    (9, 1, 2, 0, 0, bytes(8)),
    (0, 2, 0, 1, 0, struct.pack("<IBBHQQ", 1, 0, 0, 2, 0, 4)),
    (0, 9, 0, 0, 2, bytes(16)),
]


def cubin(*, extended=False, code_size=None):
    count, body = len(SECTIONS) + 1, b""
    headers = struct.pack("<32xQI20x", count * extended, extended)
    for name, kind, flags, link, info, content in SECTIONS:
        size = code_size if code_size and flags == 6 else len(content)
        headers += struct.pack(
            "<IIQQQQII16x", name, kind, flags, 0, 64 + len(body), size, link, info
        )
        body += content
    numbers = (0, 0xFFFF) if extended else (count, 1)
    return struct.pack("<40sQ10xHHH", b"\x7fELF\2\1", 64 + len(body), 64, *numbers) + body + headers


@pytest.mark.parametrize("extended", [False, True], ids=["usual", "as with 65,280 sections"])
def test_the_code_is_found_however_the_sections_are_counted(extended):
    assert code_sections(cubin(extended=extended))["k"].content == b"instructions"


def test_a_cubin_in_memory_is_read_to_its_end_and_no_further():
    memory = cubin() + b"whatever follows"
    assert size_of_elf(lambda size: memory[:size]) == len(cubin())
    assert size_of_elf(lambda size: b"PTX text, or a fat binary"[:size]) is None


def test_code_that_is_cut_off_gets_no_hash():
    with pytest.raises(Unreadable, match="cut short"):
        machine_code_hash(Build(cubin(code_size=10_000)))


def test_a_damaged_cubin_is_read_or_refused_but_never_crashes():
    chance, outcomes = random.Random(0), set()
    for _ in range(3000):
        damaged, size = bytearray(cubin()), chance.choice([1, 2, 8])
        at = chance.randrange(len(damaged))
        damaged[at : at + size] = chance.choice([bytes(size), b"\xff" * size, b"\7", b""])
        try:
            module = Module(bytes(damaged))
            assert module.digest("k") and machine_code_hash(Build(bytes(damaged), "k"))
            outcomes.add(len(module.variables))
        except Unreadable:
            outcomes.add("refused")
    assert outcomes == {0, "refused"}
