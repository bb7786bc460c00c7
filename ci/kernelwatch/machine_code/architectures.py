"""The GPU that stands for each architecture that can be inspected, from its vendor's figures."""

from dataclasses import dataclass

from kernelwatch.machine_code.occupancy import Multiprocessor

_KIB = 1024


@dataclass(frozen=True)
class Architecture:
    name: str
    model: str
    capability: tuple[int, int]
    multiprocessors: int
    threads: int  # of one multiprocessor, as is the shared memory
    shared_kib: int
    memory_gib: int
    l2_mib: int

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def warp_size(self) -> int:
        return 64 if self.is_amd else 32

    @property
    def block_shared_memory(self) -> int:
        """The most that one block may have."""
        return (self.shared_kib - (not self.is_amd)) * _KIB

    @property
    def multiprocessor(self) -> Multiprocessor:
        registers = (128 if self.is_amd else 64) * _KIB
        return Multiprocessor(self.capability, self.threads, registers, self.shared_kib * _KIB)


ARCHITECTURES = {
    each.name: each
    for each in (
        Architecture("sm_80", "NVIDIA A100-SXM4-80GB", (8, 0), 108, 2048, 164, 80, 40),
        Architecture("sm_86", "NVIDIA A10", (8, 6), 72, 1536, 100, 24, 6),
        Architecture("sm_89", "NVIDIA L40S", (8, 9), 142, 1536, 100, 48, 96),
        Architecture("sm_90", "NVIDIA H100 80GB HBM3", (9, 0), 132, 2048, 228, 80, 50),
        Architecture("sm_100", "NVIDIA B200", (10, 0), 148, 2048, 228, 180, 126),
        Architecture("sm_120", "NVIDIA GeForce RTX 5090", (12, 0), 170, 1536, 100, 32, 96),
        Architecture("gfx942", "AMD Instinct MI300X", (9, 4), 304, 2048, 64, 192, 4),
        Architecture("gfx950", "AMD Instinct MI355X", (9, 5), 256, 2048, 160, 288, 4),
    )
}
USUAL_ARCHITECTURES = ("sm_80", "sm_90", "sm_100")
