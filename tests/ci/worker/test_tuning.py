"""Autotuners under a worker's management. Triton's is real, with only the GPU and clock faked."""

import pytest

pytest.importorskip("triton")

from support.triton_workers import Workers

MANAGED = """
import fcntl
from pathlib import Path
from kernelwatch.worker.tuning import Tuning

folder = Path(__file__).parent.parent
tuning = Tuning(folder, folder, [str(Path(__file__).parent)])
timed = []

def note_timing():
    try:
        fcntl.flock((folder / "gpu.lock").open(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        timed.append("alone")
    else:
        timed.append("disturbed")
"""
TUNED = """
import sizes
{above}
@triton.jit
def kernel(x, m, K: tl.constexpr, EXTRA: tl.constexpr, TYPE: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= sizes.MOST)
    at = x + tl.arange(0, BLOCK)
    tl.store(at, (tl.load(at) * sizes.FACTOR + EXTRA).to(TYPE))

def clock(launch, quantiles):
    note_timing()
    launch()
    return [abs(m - blocks[-1])] * 3

def hook(arguments):
    blocks.append(arguments["BLOCK"]){hook}

blocks, choices = [], []
configs = [triton.Config(dict(BLOCK=block), pre_hook=hook) for block in (16, 128)]
inner = triton.heuristics(dict(EXTRA=lambda _: {extra}))(kernel)
# Triton 3.2's `autotune` drops `do_bench`.
tuned = triton.runtime.Autotuner(inner, kernel.arg_names, configs, ["K"], [], [], do_bench=clock)
tuned.cache_results = True
for m in {sizes}:
    tuning.begin_case(f"m={{m}}")
    with tuning.turns.holding():
        tuned[({grid},)](X, m, 64, TYPE=tl.{dtype})
    choices.append(tuning.choices()["kernel"].split(",")[0])
    tuning.end_case()
result = dict(timed=timed, choices=choices, launches=len(seen.launches), trials=len(blocks))
"""
USUAL = {"above": "", "hook": "", "extra": 1, "sizes": [128], "grid": 1, "dtype": "float16"}


def revision(factor=2, most=128, **changes):
    sizes = f"FACTOR, MOST = tl.constexpr({factor}), tl.constexpr({most})"
    return {"main.py": MANAGED + TUNED.format(**USUAL | changes), "sizes.py": sizes}


@pytest.fixture
def work(tmp_path, monkeypatch):
    return Workers(tmp_path, monkeypatch)


def test_each_case_tunes_for_itself_alone_and_later_workers_reuse_it(work):
    first, second = (work(revision(sizes=[16, 128])) for _ in range(2))
    assert first["choices"] == second["choices"] == ["BLOCK: 16", "BLOCK: 128"]
    assert first["timed"] == ["alone"] * 4
    assert (second["timed"], second["trials"]) == ([], 2)


def test_timings_follow_what_is_launched_but_not_its_line(work):
    work(revision())
    moved = work(revision(above="\n# Moved down.\n"))
    assert (moved["timed"], moved["launches"]) == ([], 1)
    edits = {"factor": 3, "extra": 2, "dtype": "bfloat16", "grid": 2, "hook": "; X.zero_()"}
    timed = {name: len(work(revision(**{name: value}))["timed"]) for name, value in edits.items()}
    assert timed == dict.fromkeys(edits, 2)


def test_a_config_that_now_compiles_can_win(work):
    choices = [work(revision(most=most))["choices"] for most in (16, 16, 128)]
    assert choices == [["BLOCK: 16"], ["BLOCK: 16"], ["BLOCK: 128"]]


@pytest.mark.parametrize(("cores", "here"), [(2, 2), (4, 0)])
def test_with_cores_to_spare_a_tuners_configs_compile_in_other_processes(work, cores, here):
    files = revision(above=f"kernelwatch.worker.tuning.core_count = lambda: {cores}")
    counting = "result['here'] = len(seen.back_ends)"
    found = work(files | {"main.py": f"import kernelwatch\n{files['main.py']}{counting}"})
    assert (found["here"], found["choices"]) == (here, ["BLOCK: 128"])
    assert found["timed"] == ["alone"] * 2


RACED = """
import triton.testing

@triton.jit
def kernel(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 0)

def do_bench(launch, warmup=25, rep=100, quantiles=None):
    launch()
    timed.append((blocks[-1], rep))
    return [{2: 1.0, 4: 1.3, 8: 0.9, 16: 0.92}[blocks[-1]]] * 3

triton.testing.do_bench, blocks = do_bench, []
hook = lambda given: blocks.append(given["BLOCK"])
configs = [triton.Config(dict(BLOCK=block), pre_hook=hook) for block in (2, 4, 8, 16)]
tuned = triton.runtime.Autotuner(kernel, kernel.arg_names, configs, [], [], [], do_bench=do_bench)
tuned[(1,)](X)
result = [block for block, rep in timed if rep == 100], tuned.best_config.kwargs
"""


def test_a_config_that_is_behind_is_timed_only_briefly(work):
    assert work({"main.py": MANAGED + RACED}) == ([2, 8], {"BLOCK": 8})


@pytest.mark.parametrize(("bases", "chosen"), [(3, 16), (0, 8)])
def test_bases_config_wins_a_tie_and_no_more(work, bases, chosen):
    favour = f"tuning.favoured = dict(kernel=str(configs[{bases}]))\ntuned[(1,)](X)"
    main = MANAGED + RACED.replace("tuned[(1,)](X)", favour)
    assert work({"main.py": main})[1] == {"BLOCK": chosen}


OWN_STORE = """
from kernelwatch.internals.triton import starting_afresh, without_tuning

class Store:
    kept = dict()
    __contains__, __getitem__, __setitem__ = kept.__contains__, kept.__getitem__, kept.__setitem__

tuned.cache, tuning.is_hurried = Store(), True
with {}:
    tuned[(1,)](X)
tuning.choices()
tuning.end_case()
"""


@pytest.mark.parametrize(
    "mode", ["tuning.turns.holding()", "without_tuning(print), starting_afresh()"]
)
def test_a_tuner_that_stores_its_own_choices_gets_only_real_and_whole_timings(work, mode):
    main = MANAGED + RACED.replace("tuned[(1,)](X)", OWN_STORE.format(mode))
    assert work({"main.py": main}) == ([2, 4, 8, 16], {"BLOCK": 8})


QUACK = """
import sys, types
from importlib import import_module

class Autotuner:
    def _bench(self, *args, config, **meta):
        note_timing()
        return [1.0] * 3

sys.modules["quack.autotuner"] = types.SimpleNamespace(Autotuner=Autotuner)
tuning = Tuning(folder, folder, [str(Path(__file__).parent)])
tuner = Autotuner()
tuner.fn = {function}
tuner._bench(X, config="one", epilogue={epilogue})
result = timed
"""


@pytest.mark.parametrize(
    ("function", "epilogue", "is_shared"),
    [
        ("triton.testing.do_bench", "'relu'", True),
        ("triton.testing.do_bench", "note_timing", False),
        ("note_timing", "'relu'", False),
    ],
)
def test_quacks_timings_serve_another_revision_only_without_the_projects_code(
    work, function, epilogue, is_shared
):
    base = {"main.py": MANAGED + QUACK.format(function=function, epilogue=epilogue)}
    timed = [work(files) for files in (base, base, base | {"README": ""})]
    assert timed == [["alone"], [], [] if is_shared else ["alone"]]


def test_no_search_starts_where_a_probe_forbids_it(work):
    source = QUACK.format(function="note_timing", epilogue="'relu'")
    source = source.replace("tuner = ", "tuning.may_search = False\ntuner = ")
    assert work({"main.py": MANAGED + source}) == []


HELION = """
import types, helion, helion.language as hl
from helion.autotuner import LocalAutotuneCache, RandomSearch
{above}
SCALE = {scale}

def activation(x):
    return torch.{activation}(x)

@helion.kernel(config=None)
def kernel(x):
    y = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        y[tile] = activation(x[tile]) * SCALE
    return y

class Search(RandomSearch):
    def autotune(self, **_):
        note_timing()
        return self.config_spec.default_config()

x = torch.zeros(1024)
# Helion's own key, which needs a GPU, has only the kernel's text and arguments.
LocalAutotuneCache._generate_key = lambda _: types.SimpleNamespace(stable_hash=lambda: "kernel")
LocalAutotuneCache(Search(kernel.bind((x,)), (x,), 2)).autotune()
result = timed
"""


def test_helion_searches_alone_and_once_for_the_same_generated_code(work):
    pytest.importorskip("helion")
    usual = {"above": "", "scale": 2.0, "activation": "relu"}
    edits = [{}, {"above": "\n\n"}, {"scale": 3.0}, {"activation": "sigmoid"}]
    timed = [work({"main.py": MANAGED + HELION.format(**usual | edit)}) for edit in edits]
    assert timed == [["alone"], [], ["alone"], ["alone"]]
