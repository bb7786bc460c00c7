"""Triton builds for any GPU without one, so CI can at least read the kernels' code."""

import re

import pytest
import torch

from gemm.cases import B200, H100, L40S
from lowbit.gemm.choice import choose
from lowbit.gemm.config import Config
from lowbit.gemm.launch import compile_launch, describe
from lowbit.gemm.problem import Problem
from lowbit.tune.inputs import random_operands
from lowbit.tune.precompile import compile_config

KIB = 1024


@pytest.mark.parametrize(
    "problem, config, instruction",
    [
        (Problem("rowwise", 1, 64, 64, 9), Config(16, 64, 512, 5), "m64n16k32.f32.e4m3.e4m3"),
        (Problem("rowwise", 1, 64, 64, 9, False), Config(64, 192, 128, 6), "m64n64k32.f32.e4m3"),
        (Problem("grouped_fp8", 128, 64, 64, 9), Config(48, 128, 256, 5), "m64n32k32.f32.e4m3"),
        (Problem("grouped_bf16", 16, 64, 64, 9), Config(128, 256, 64, 4), "m64n128k16.f32.bf16"),
    ],
    ids=str,
)
def test_the_hopper_kernel_uses_wgmma_and_tma_and_fits(problem, config, instruction):
    kernel = compile_config(problem, config, H100)
    assert f"wgmma.mma_async.sync.aligned.{instruction}" in kernel.asm["ptx"]
    assert "cp.async.bulk.tensor.3d" in kernel.asm["ptx"]
    assert kernel.metadata.shared <= 227 * KIB


@pytest.mark.parametrize(
    "op, config", [("nvfp4", Config(16, 64, 256, 6)), ("grouped_nvfp4", Config(48, 128, 128, 5))]
)
def test_nvfp4_is_decoded_in_registers_while_earlier_products_run(op, config):
    """ptxas waits after every wgmma, and says so only in a log, when it loses track of them."""
    code = compile_config(Problem(op, 1, 64, 64, 9), config, H100).asm["sass"]
    products = re.findall(r"HGMMA\S* R\d+, R\d+,", code)
    assert len(products) == code.count("HGMMA") > 2 * code.count("WARPGROUP.DEPBAR") > 0
    assert "STL" not in code


def test_a_bf16_weight_is_transposed_and_rounded_in_registers_without_a_spill():
    problem = Problem("grouped_fp8_transposed", 128, 2048, 1536, 65536)
    kernel = compile_config(problem, choose(problem, H100), H100)
    code = kernel.asm["sass"]
    assert len(re.findall(r"QGMMA\S* R\d+, R\d+,", code)) == code.count("QGMMA") > 0
    assert "LDSM.16.MT88.4" in code and "STL" not in code and kernel.metadata.shared <= 227 * KIB


def test_a_lone_row_is_read_after_the_earlier_kernel_ends_and_fenced_before_tma_loads_it():
    problem = Problem("rowwise", 1, 64, 64, 1)
    x = random_operands(problem, None, torch.Generator())
    x = x._replace(uncast=x.a.bfloat16())
    launch = describe(x, x.new_output(), problem, Config(16, 64, 256, 8), H100)
    code = compile_launch(launch, problem, H100).asm["ptx"]
    steps = r"griddepcontrol\.wait.*ld\.global\.v4.*st\.global\.v4.*fence\.proxy\.async\.global"
    assert re.search(steps, code[code.index("prefetch.global.L2") :], re.DOTALL)


def test_few_rows_take_mma_sync_and_a_producer_whose_addresses_are_uniform():
    """Otherwise ptxas wraps each TMA load in a loop over lanes, and the producer falls behind."""
    kernel = compile_config(Problem("nvfp4", 1, 64, 64, 9), Config(8, 64, 1024, 4), H100)
    code = kernel.asm["sass"]
    assert all(instruction in code for instruction in ("HMMA.16816", "LDSM", "UBLKPF.L2"))
    assert not re.findall(r"HGMMA|BRA\.U\.ANY|STL", code)
    assert kernel.metadata.shared <= 227 * KIB


@pytest.mark.parametrize("op", ["rowwise", "grouped_fp8"])
def test_large_exact_sums_get_the_tallest_tile_and_spill_nothing(op):
    problem = Problem(op, 1, 8192, 5120, 16384, fast_accum=False)
    config = choose(problem, H100)
    code = compile_config(problem, config, H100).asm["sass"]
    assert config.block_m == 256 and "STL" not in code
    assert code.count("QGMMA") == 4 * code.count("WARPGROUP.DEPBAR"), "one wait in 128 products"
    while_running = re.findall(r"QGMMA[^\n]*gsb0(.*?)WARPGROUP\.DEPBAR", code, re.DOTALL)
    assert while_running and all("SYNCS" in part for part in while_running), "stages change hands"
    # Registers of one parity share a bank. When half of the additions did, it cost 4%.
    additions = re.findall(r"FADD R\d+, R(\d+)\S*, R(\d+)", code)
    assert sum(int(x) % 2 == int(y) % 2 for x, y in additions) < len(additions) / 8


def test_block_scales_cost_the_largest_tile_one_instruction_an_element_and_no_spill():
    problem = Problem("blockwise", 1, 8192, 5120, 16384)
    config = choose(problem, H100)
    kernel = compile_config(problem, config, H100)
    code = kernel.asm["sass"]
    assert config[:2] == (128, 256) and kernel.metadata.shared <= 227 * KIB
    assert code.count("FFMA") == 2 * 128 and code.count("FMUL") <= 8 and "STL" not in code
    # A stage that is promised more arrivals than the producer's lanes make would hang the GPU.
    assert re.search(r"mbarrier\.init\S* \S+ 33;", kernel.asm["ptx"])
    assert "cp.async.mbarrier.arrive.noinc" in kernel.asm["ptx"]


def test_configs_never_share_a_cached_binary():
    problem = Problem("rowwise", 1, 64, 64, 9)
    config = Config(16, 64, 128, 4)
    fast, precise = (
        compile_config(problem._replace(fast_accum=fast), config, H100) for fast in (True, False)
    )
    assert fast.kernel != precise.kernel


def test_each_step_releases_a_different_stage():
    """Releasing one stage again and again hangs the GPU as soon as K laps the ring."""
    problem = Problem("rowwise", 1, 64, 64, 9)
    code = compile_config(problem, Config(16, 64, 128, 4), H100).asm["ttgir"]
    loop = re.search(r"scf\.for %step.*?scf\.yield", code, re.DOTALL)[0]
    barrier = re.search(r"arrive_barrier (%\w+)", loop)[1]
    stage = re.search(rf"{barrier} = ttg\.memdesc_index %\w+\[(%\w+)\]", loop)[1]
    assert f"{stage} = " in loop


@pytest.mark.parametrize(
    "gpu, op, instruction, shared_limit",
    [
        (B200, "rowwise", "tcgen05.mma", 227 * KIB),
        (B200, "grouped_fp8", "tcgen05.mma", 227 * KIB),
        (B200, "grouped_bf16", "tcgen05.mma", 227 * KIB),
        (B200, "grouped_nvfp4", "tcgen05.mma", 227 * KIB),
        (L40S, "nvfp4", "mma.sync", 99 * KIB),
        (L40S, "grouped_fp8", "mma.sync", 99 * KIB),
    ],
)
def test_other_gpus_get_tensor_cores_and_wide_loads(gpu, op, instruction, shared_limit):
    problem = Problem(op, 8 if "grouped" in op else 1, 4096, 4096, 8192)
    kernel = compile_config(problem, choose(problem, gpu), gpu)
    assert instruction in kernel.asm["ptx"]
    assert re.search(r"cp\.async\.cg\.shared\.global .* 0x10", kernel.asm["ptx"])
    assert kernel.metadata.shared <= shared_limit
