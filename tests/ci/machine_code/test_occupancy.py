import pytest

from kernelwatch.machine_code.occupancy import Multiprocessor


@pytest.mark.parametrize(
    ("needs", "occupancy"),
    [
        ((256, 32, 0), (1.0, "threads")),
        ((128, 56, 0), (0.5625, "registers")),
        ((128, 105, 2048), (0.25, "registers")),
        ((128, 32, 100 * 1024), (0.125, "shared memory")),
        ((32, 28, 0), (0.5, "block size")),
    ],
)
def test_occupancy_on_an_h100(needs, occupancy):
    assert Multiprocessor((9, 0), 2048, 65536, 228 * 1024).occupancy(*needs) == occupancy


@pytest.mark.parametrize(
    ("capability", "blocks"), [((10, 0), 32), ((10, 1), 24), ((10, 7), 16), ((11, 0), 24)]
)
def test_the_number_of_blocks_depends_on_the_chip(capability, blocks):
    chip = Multiprocessor(capability, 1536, 65536, 228 * 1024)
    assert chip.occupancy(32, 16, 0) == (blocks / 48, "block size")
