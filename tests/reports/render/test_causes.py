import pytest

from kernelwatch_reports.comparison import LaunchedKernel, Side
from kernelwatch_reports.render.instructions import mix_differences
from kernelwatch_reports.render.kernel_names import short_name
from kernelwatch_reports.render.leads import Leads
from kernelwatch_reports.render.markdown import render_markdown
from kernelwatch_reports.render.rows import case_row
from support.comparisons import comparison, stored, sweep, timed
from support.rendered_markdown import Rendered


def kernel(name="k", micros=None, **fields):
    return LaunchedKernel(name=name, seconds=micros and micros * 1e-6, **fields)


def changed(base, head, before=10, after=20, name="a"):
    sides = Side(value=before * 1e-6, kernels=base), Side(value=after * 1e-6, kernels=head)
    verdict = "slower" if after > before else "faster"
    return timed(name, verdict, after / before, base=sides[0], head=sides[1])


def test_a_stored_layer_that_stopped_fusing_leads_with_its_cause_and_a_row_a_kernel():
    rendered = Rendered(render_markdown(stored("unfused-layer")))
    assert (
        "s.Compiled is 2.33x slower: 5 new eager kernels (copy ×3, aten::div, aten::clamp) add "
        "26.6 µs, the whole slowdown." in rendered.unfolded_text[:300]
    )
    assert [(row[0], row[3], row[4]) for row in rendered.tables[0][1:]] == [
        ("copy", "+7.2 µs", "26%"),
        ("copy", "+6.5 µs", "23%"),
        ("aten::div", "+5.4 µs", "20%"),
        ("aten::clamp", "+4.2 µs", "15%"),
        ("copy", "+3.3 µs", "12%"),
        ("nvjet_128x128", "+1.7 µs", "6%"),
        ("triton_red_0", "-0.4 µs", "-1%"),
        ("Total", "+27.9 µs", "100%"),
    ]
    assert "DivFunctor" in rendered.text and "at::native" not in rendered.unfolded_text


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lost-vectorisation", "_nvfp4_kernel has narrower loads (128 → 16 bits)"),
        ("changed-argument", "_amax_kernel runs the same machine code with repeats 2 → 8"),
        ("spill", "runs with maxnreg unset → 24, and has new spills"),
        ("worse-tile", "_dim1_kernel runs with ROWS 64 → 8 and num_warps 8 → 4"),
        ("extra-copy", "a new eager kernel copy from aten::contiguous adds 883 µs, the whole"),
        ("native-library", "twice has narrower loads (128 → 16 bits) and narrower stores"),
    ],
)
def test_a_cause_that_was_planted_on_an_h100_opens_the_comment(name, cause):
    assert cause in Rendered(render_markdown(stored(name))).unfolded_text[:350]


@pytest.mark.parametrize(
    ("base", "head", "cause"),
    [
        (
            [kernel(code_hash="1", arguments={"repeats": "2", "n": "8"})],
            [kernel(code_hash="1", arguments={"repeats": "4", "n": "8"})],
            "`k` runs the same machine code with `repeats 2 → 4`",
        ),
        (
            [kernel(config="T=Tile(m=64, n=(1, 2)), num_warps=4", spills=0, grid=[8, 1, 1])],
            [kernel(config="T=Tile(m=64, n=(2, 2)), num_warps=4, maxnreg=32", spills=6)],
            "`k` runs with `n (1, 2) → (2, 2)` and `maxnreg unset → 32`, and has new spills "
            "(0 → 6 registers)",
        ),
        (
            [kernel(grid=[8, 1, 1], instructions={"FADD": 90})],
            [kernel(grid=[8, 2, 1], instructions={"FADD": 150})],
            "`k` has more blocks (8 → 8×2) and more instructions (90 → 150)",
        ),
        ([kernel()], [kernel(launches=3)], "`k` has more launches (1 → 3)"),
        (
            [kernel(launches=2, arguments={"n": "1; 2"})],
            [kernel(launches=3, arguments={"n": "1; 2; 3"})],
            "`k` has more launches (2 → 3)",
        ),
        (
            [kernel(launches=2, arguments={"n": "1; 2"})],
            [kernel(launches=2, arguments={"n": "1; 4"})],
            "`k` runs with `n 2 → 4`",
        ),
        (
            [kernel("triton_per_fused_abs_amax_clamp_div_where_0", 10)],
            [
                kernel("triton_per_fused_abs_amax_slice_0", 10),
                kernel("triton_per_fused_abs_amax_clamp_div_lt_where_1", 10),
            ],
            "a new kernel `triton_per_0` adds 10.0 µs, the whole slowdown",
        ),
        ([kernel(code_hash="1")], [kernel(code_hash="2")], "`k` has different machine code"),
        (
            [kernel("nvjet_tst_256x128_64x4")],
            [kernel("sm90_xmma_gemm_bf16_tilesize64x64x64")],
            "`xmma_64x64` runs in place of `nvjet_256x128`",
        ),
        (
            [kernel("fused", 8), kernel("b", 2)],
            [kernel("x", 9), kernel("y", 9), kernel("b", 2)],
            "2 new kernels (`x`, `y`) replace the kernel `fused`, which adds 10.0 µs, the whole "
            "slowdown",
        ),
        (
            [kernel("a", 5, spills=0), kernel("b", 5)],
            [kernel("a", 11, spills=2), kernel("b", 5), kernel("c", 4, operator="aten::to")],
            "`a` has new spills (0 → 2 registers), and adds 6.00 µs, 60% of the slowdown; a new "
            "kernel `c` from `aten::to` adds 4.00 µs, 40% of the slowdown",
        ),
        (
            [kernel(code_hash="1", arguments={"n": "1", "x": "float32[4]"})],
            [kernel(code_hash="1", arguments={"n": "1"})],
            "the machine code, launches and arguments are the same, so look at the data or the "
            "caches",
        ),
        (
            [kernel(code_hash="1")],
            [kernel(code_hash="1")],
            "the machine code and launches are the same, so look at the arguments, the data or "
            "the caches",
        ),
    ],
)
def test_the_cause_is_what_differs_between_the_launched_kernels(base, head, cause):
    assert case_row(changed(base, head), None).cause == cause


NOTHING = "`k` differs in nothing that explains this"
LOOPS = (
    "`k` has different machine code whose counts do not explain this, so look at how often its "
    "loops run"
)


def compiled(count, **fields):
    return kernel(code_hash=str(count), instructions={"FADD": count}, **fields)


@pytest.mark.parametrize(
    ("base", "head", "cause"),
    [
        ([compiled(2696)], [compiled(2690)], LOOPS),
        ([compiled(2696)], [compiled(2702)], LOOPS),
        ([compiled(9, registers=64, spills=4)], [compiled(8, registers=32, spills=0)], LOOPS),
        ([kernel(launches=3)], [kernel()], f"{NOTHING}, so look at its machine code"),
        ([kernel(occupancy=0.5, code_hash="a")], [kernel(occupancy=0.48, code_hash="a")], NOTHING),
        ([kernel(), kernel("gone")], [kernel()], ""),
        (
            [kernel(launches=3), kernel("j")],
            [kernel(), kernel("j", launches=2)],
            "`j` has more launches (1 → 2)",
        ),
    ],
)
def test_what_points_the_other_way_or_is_far_too_small_is_no_cause(base, head, cause):
    assert case_row(changed(base, head, after=40), None).cause == cause


def test_a_gain_is_explained_too():
    case = changed([kernel("a", 10), kernel("b", 10)], [kernel("a", 10)], before=20, after=10)
    cause = "the kernel `b` is gone, which saves 10.0 µs, the whole gain"
    assert case_row(case, None).cause == cause


def test_the_kernels_of_the_only_side_that_was_profiled_do_not_look_new():
    text = Rendered(render_markdown(comparison(changed([], [kernel("lonely", 20)])))).text
    assert "lonely" not in text


@pytest.mark.parametrize("others", [[], [kernel("b", 1)]])
def test_a_profilers_time_that_contradicts_the_verdict_is_not_shown(others):
    base, head = kernel("a", 14.2, registers=40), kernel("a", 13.8, registers=32)
    case = changed([base, *others], [head, *others], before=15.9, after=16.4)
    text = Rendered(render_markdown(comparison(case))).text
    assert "fewer registers (40 → 32)" in text
    assert "14.2" not in text and "13.8" not in text


def test_kernels_that_do_not_differ_are_summed_up_in_one_row():
    same = [kernel(f"same{n}", 1) for n in range(40)]
    case = changed([*same, kernel("a", 1)], [*same, kernel("a", 11, launches=2)], 41, 51)
    table = Rendered(render_markdown(comparison(case))).tables[0]
    assert [row[:3] for row in table[1:]] == [
        ["a", "1.0 µs", "11.0 µs"],
        ["40 other kernels", "40.0 µs", "40.0 µs"],
        ["Total", "41.0 µs", "51.0 µs"],
    ]


def test_cases_with_one_cause_share_one_sentence():
    def spilling(name, spills, after):
        return changed([kernel(spills=0)], [kernel(spills=spills)], after=after, name=name)

    other = changed([kernel("j")], [kernel("j", launches=2)], after=11, name="other")
    leads = Leads(comparison(spilling("a", 2, 12), other, spilling("b", 8, 20))).shown
    assert [lead.text for lead in leads] == [
        "`b shape=(4096, 4096)` is 2.00x slower: `k` has new spills (0 → 8 registers). "
        "1 more case is slower for that reason.",
        "`other shape=(4096, 4096)` is 1.10x slower: `j` has more launches (1 → 2).",
    ]


def test_a_sweep_that_moved_both_ways_gives_the_cause_at_each_end():
    cases = sweep(lambda m: 1.5 - m / 5, m=[1, 2, 3, 4])
    for case in cases:
        case.base.kernels = [kernel(spills=4)]
        case.head.kernels = [kernel(spills=8 if case.verdict == "slower" else 0)]
    (lead,) = Leads(comparison(*cases)).shown
    assert lead.sentences[1:] == [
        "The worst is `m=1`, 1.30x slower: `k` has more spills (4 → 8 registers).",
        "The best is `m=4`, 1.43x faster: `k` has no spills (4 → 0 registers).",
    ]


@pytest.mark.parametrize(
    ("base", "head", "words"),
    [
        (
            {"LDG.E.128": 2, "LDG.E": 1},
            {"LDG.E.U16": 16, "LDG.E": 1},
            "narrower loads (128 → 16 bits)",
        ),
        ({"STG.E.U8": 8}, {"STG.E.64": 1}, "wider stores (8 → 64 bits)"),
        ({"HGMMA.64x8": 8}, {"HGMMA.64x8": 4}, "fewer tensor-core instructions (8 → 4)"),
        ({"HMMA.16816": 8}, {"FFMA": 8}, "no tensor-core instructions (8 → 0)"),
        (
            {"QGMMA.64x8": 8},
            {"HMMA.16816": 8},
            "warp-wide tensor-core instructions in place of asynchronous ones",
        ),
        ({"BAR.SYNC": 2}, {"BAR.SYNC": 6}, "more barriers (2 → 6)"),
        ({"FADD": 2}, {"STL.64": 1, "LDL": 1}, "new spills or other local-memory accesses (0 → 2)"),
        ({"SHFL.BFLY": 20}, {"SHFL.BFLY": 21}, "more instructions (20 → 21)"),
    ],
)
def test_a_change_in_the_mix_is_said_as_an_engineer_would(base, head, words):
    assert mix_differences(base, head)[0].words == words


NATIVE = "void at::native::"


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        (
            f"{NATIVE}elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::"
            "BinaryFunctor<float, at::native::binary_internal::DivFunctor<float> > >"
            "(at::TensorIteratorBase&)::{lambda(int)#1}>(int)",
            "aten::div",
        ),
        (f"{NATIVE}elementwise_kernel<8, at::native::CUDAFunctor_add<int> >", "aten::add"),
        (f"{NATIVE}reduce_kernel<512, at::native::MeanOps<int> >", "aten::mean"),
        ("void flash::(anonymous namespace)::forward<Traits<128, true> >(Params)", "forward"),
        ("triton_poi_fused_add_mul_12", "triton_poi_12"),
        ("Memcpy DtoD (Device -> Device)", "memcpy on the device"),
        ("_nvfp4_kernel", "_nvfp4_kernel"),
    ],
)
def test_a_kernel_has_a_short_name(signature, name):
    assert short_name(signature) == name


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("255", "0", "`argument 2: 255 → 0`"),
        ("255", "255; 0", "`argument 2 = 0` in some launches"),
        ("255; 0", "255", "no more `argument 2 = 0`"),
    ],
)
def test_a_numbered_argument_does_not_run_into_its_value(before, after, words):
    base, head = ([kernel(arguments={"argument 2": value})] for value in (before, after))
    assert case_row(changed(base, head), None).cause == f"`k` runs with {words}"
