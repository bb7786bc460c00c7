import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemm.cases import B200, H100, L40S
from lowbit.common.device import Gpu
from lowbit.gemm.choice import best_guess, choose, choose_from, shortlist, telling_sizes
from lowbit.gemm.config import Config, check_config
from lowbit.gemm.launch import binary_key
from lowbit.gemm.problem import FP8, OPS, SPECS, Problem
from lowbit.gemm.table import MAX_TABLE_BYTES, format_table, read_table, table_path, write_table

SMALL, LARGE = Config(16, 64, 128, 5), Config(64, 64, 128, 7)
ENTRY = {
    "op": "rowwise",
    "g": 1,
    "n": 4096,
    "k": 5120,
    "max_m": 16,
    "block_m": 16,
    "block_n": 64,
    "block_k": 128,
    "stages": 5,
}


def rowwise(m, **changes):
    return Problem("rowwise", 1, 4096, 5120, m)._replace(**changes)


def document(*entries, **changes):
    return json.dumps({"schema": 1, "gpu": H100.name, "entries": entries, **changes})


@pytest.mark.parametrize("m, expected", [(12, SMALL), (16, SMALL), (60, LARGE), (64, LARGE)])
def test_the_entry_with_the_nearest_bound_above_serves(m, expected):
    assert choose_from({rowwise(64): LARGE, rowwise(16): SMALL}, rowwise(m), H100) == expected


@pytest.mark.parametrize(
    "problem",
    [
        rowwise(17),
        rowwise(16, n=2048),
        rowwise(16, k=4096),
        rowwise(16, fast_accum=False),
        rowwise(16, op="grouped_fp8"),
    ],
)
def test_the_heuristic_serves_what_no_entry_covers(problem):
    assert choose_from({rowwise(16): SMALL}, problem, H100) == best_guess(problem, H100) != SMALL


def test_an_entry_is_passed_over_where_it_would_leave_most_of_the_gpu_idle():
    wide = Config(192, 256, 128, 3)
    table = {rowwise(1536): wide}
    assert choose_from(table, rowwise(1500), H100) == wide
    assert choose_from(table, rowwise(300), H100) != wide


def test_an_entry_always_serves_its_own_bound_however_poor_it_looks():
    assert choose_from({rowwise(4096): SMALL}, rowwise(4096), H100) == SMALL


@given(
    st.sampled_from([H100, B200, L40S]),
    st.sampled_from(OPS),
    st.integers(1, 1024),
    st.tuples(st.integers(1, 4096), st.integers(1, 4096)),
    st.integers(1, 2**30),
    st.booleans(),
)
def test_every_shape_gets_configs_that_the_kernel_can_run(gpu, op, g, nk, m, fast):
    g = g if SPECS[op].grouped else 1
    problem = Problem(op, g, 16 * nk[0], 16 * nk[1], m, fast or SPECS[op].a != FP8)
    configs = shortlist(problem, gpu, tiles=3)
    assert configs[0] == best_guess(problem, gpu)
    for config in [choose(problem, gpu), *configs]:
        check_config(config, problem, gpu)


@pytest.mark.parametrize("m", [1, 100, 333, 900, 2500, 7000, 50000])
def test_the_heuristic_keeps_most_multiprocessors_busy(m):
    config = best_guess(rowwise(m, n=8192), H100)
    tiles = math.ceil(m / config.block_m) * math.ceil(8192 / config.block_n)
    assert tiles / (132 * math.ceil(tiles / 132)) > (0.45 if m == 1 else 0.8)


@pytest.mark.parametrize("m", [1, 16, 32])
def test_a_narrow_nvfp4_weight_is_still_spread_over_the_gpu(m):
    config = best_guess(Problem("nvfp4", 1, 4096, 14336, m), H100)
    assert config.block_m >= m and 4096 // config.block_n * config.splits == 128


@pytest.mark.parametrize(
    "shape",
    [rowwise(1), Problem("nvfp4", 1, 4096, 5120, 1), Problem("grouped_fp8", 16, 2048, 5120, 1)],
    ids=str,
)
def test_the_telling_sizes_get_every_config_that_any_size_gets(shape):
    def chosen(sizes):
        return {choose(shape._replace(m=m), H100) for m in sizes}

    sizes = telling_sizes(1500, H100)
    assert len(sizes) < 200 and chosen(sizes) == chosen(range(1, 1501))


@pytest.mark.parametrize("op", ["rowwise", "blockwise", "nvfp4"])
def test_a_models_layers_share_few_kernels_at_every_size(op):
    shapes = [(5120, 5120), (1024, 5120), (17408, 5120), (5120, 17408)]
    problems = (Problem(op, 1, *shape, m) for shape in shapes for m in telling_sizes(4096, H100))
    assert len({binary_key(problem, choose(problem, H100), H100) for problem in problems}) <= 15


def test_a_long_sum_is_split_where_whole_tiles_would_leave_multiprocessors_idle():
    assert best_guess(Problem("nvfp4", 1, 5120, 25600, 64), H100).splits > 1
    assert best_guess(Problem("nvfp4", 1, 16384, 4096, 64), H100).splits == 1
    assert best_guess(Problem("nvfp4", 1, 5120, 2**20, 2048), H100).splits == 1, "80 MiB of parts"


def test_a_gpu_without_fp8_is_told_so_but_runs_bf16():
    a100 = Gpu("NVIDIA A100", 80, 108, hopper=False)
    with pytest.raises(ValueError, match=r"needs compute capability 8\.9 .* A100 has 8\.0"):
        choose(rowwise(16), a100)
    assert choose(rowwise(16, op="grouped_bf16"), a100).block_k == 64


def test_the_checked_in_table_is_used_and_is_as_the_tuner_writes_it():
    path = table_path(H100.name)
    table = read_table(path, H100)
    assert {problem.op for problem in table} == set(OPS)
    assert all(choose(problem, H100) == config for problem, config in table.items())
    assert format_table(table, H100) == path.read_text()


def test_retuning_one_shape_changes_one_line():
    before = format_table({rowwise(128): LARGE, rowwise(16): SMALL, rowwise(64): SMALL}, H100)
    after = format_table({rowwise(64): LARGE, rowwise(16): SMALL, rowwise(128): LARGE}, H100)
    pairs = zip(before.splitlines(), after.splitlines(), strict=True)
    assert [json.loads(new.rstrip(",")) for old, new in pairs if old != new] == [
        {**ENTRY, "max_m": 64, "block_m": 64, "stages": 7}
    ]


@pytest.mark.parametrize("table", [{}, {rowwise(16): SMALL, rowwise(9, op="grouped_fp8"): LARGE}])
def test_a_table_reads_back_as_written_and_as_windows_saves_it(tmp_path, table):
    path = tmp_path / "new" / "table.json"
    write_table(path, table, H100)
    assert read_table(path, H100) == table
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_table(path, H100) == table


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "truncated"),
        ("<<<<<<< HEAD\n{}", "malformed"),
        ("[" * 100_000, "Expected `object`"),
        (" " * (MAX_TABLE_BYTES + 1), "larger than 4 MiB"),
        (document(schema=2), "schema"),
        (document(gpu="NVIDIA H200"), "it is for the NVIDIA H200"),
        (document(ENTRY, ENTRY), "two entries"),
        (document({**ENTRY, "g": 4}), "g is 4, and must be 1"),
        (document({**ENTRY, "max_m": 0}), "max_m"),
        (document({**ENTRY, "warps": 8}), "unknown field `warps`"),
        (document({**ENTRY, "block_m": 100}), "block_m is 100; use one of 16, 32"),
        (document({**ENTRY, "block_n": 32}), "block_n is 32; use one of 64, 128"),
        (document({**ENTRY, "op": "nvfp4", "block_n": 32}), "block_k is 128; use one of 512, 1024"),
        (document({**ENTRY, "block_k": 512, "stages": 9}), "does not fit in shared memory"),
        (document({**ENTRY, "block_m": 256, "block_n": 256}), "does not fit in registers"),
    ],
    ids=lambda value: value[:30],
)
def test_a_damaged_table_is_refused_with_the_file_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "table.json"
    path.write_text(text)
    with pytest.raises(ValueError, match=cause) as refusal:
        read_table(path, H100)
    assert str(path) in str(refusal.value)
