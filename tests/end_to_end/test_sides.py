"""Each side runs its own code, on the case that its label names."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.revisions.links import links_that_leave
from kernelwatch.worker.look_alikes import digest, find
from kernelwatch.worker.protocol import LookAlike
from support.projects import Project

SIZE = {"benchmarks/b.py": "import sample\ndef track_size(): return sample.SIZE"}
SHUFFLED = """
    import random
    import sample

    def shuffled(values):
        return random.SystemRandom().sample(list(values), len(values))

    def track_text(name): return sample.COSTS[name]
    track_text.params = shuffled(sample.COSTS)

    def track_function(function): return function()
    track_function.params = shuffled([sample.one, sample.two, sample.three])

    def track_lambda(function): return function()
    track_lambda.params = shuffled([lambda n=n: n for n in range(1, 7)])
"""
COMPILES_ON_IMPORT = """
    import os, pathlib

    def compiled(variable):
        built = pathlib.Path(os.environ[variable], "kernel")
        if not built.exists():
            built.parent.mkdir(parents=True, exist_ok=True)
            draft = built.with_name(str(os.getpid()))
            draft.write_text(pathlib.Path(__file__).with_name("kernel.txt").read_text())
            draft.replace(built)
        return int(built.read_text())
"""
USES_VARIABLES = """
    import os, sample

    def track_cache(variable): return sample.compiled(variable)
    track_cache.params = ["OWN_CACHE", "DG_JIT_CACHE_DIR"]
    def track_mode(): return int(os.environ["MODE"])
"""


def values(run):
    return {label: (c["base"]["value"], c["head"]["value"]) for label, c in run.cases.items()}


def test_params_in_a_new_order_in_every_process_are_paired_by_value_across_shards(tmp_path):
    library = "COSTS = {'fp8': 1, 'bf16': 2, 'fp32': 3}\n" + "".join(
        f"def {name}(): return {n}\n" for n, name in enumerate(["one", "two", "three"], 1)
    )
    project = Project(tmp_path)
    project.pull_request({"sample.py": library, "benchmarks/b.py": SHUFFLED}, {})
    shards = [project.continuous("--shard", f"{index}/2").out for index in (1, 2)]
    run = project.report("merge", *shards)
    found = values(run)
    assert set(run.verdicts.values()) == {"unchanged"} and run.comparison["warnings"] == []
    assert found["b.track_text('bf16')"] == found["b.track_function(<function two>)"] == (2, 2)
    assert sorted(found[label] for label in found if "lambda" in label) == [
        (n, n) for n in range(1, 7)
    ]


@given(
    st.lists(st.sampled_from("abcde"), min_size=1).flatmap(
        lambda x: st.tuples(st.just(x), st.permutations(x))
    )
)
def test_numbered_values_are_each_found_once_in_any_order(orders):
    old, new = orders
    positions = [find(LookAlike(tuple(old), at), new) for at in range(len(old))]
    assert [new[at] for at in positions] == old and sorted(positions) == list(range(len(old)))


def test_an_edited_value_is_paired_with_what_is_left_and_a_removed_one_with_nothing():
    assert find(LookAlike(("a", "b"), 0), ["b", "edited"]) == 1
    assert find(LookAlike(("a", "b"), 0), ["b"]) is None


def test_a_digest_follows_what_a_value_holds_and_not_where_it_lies():
    def made(n):
        return [
            lambda: n,
            partial(max, n),
            (n, {"k": {n}}),
            type("Shape", (), {"__init__": lambda self: setattr(self, "n", n)})(),
        ]

    assert list(map(digest, made(1))) == list(map(digest, made(1)))
    assert len({*map(digest, made(1)), *map(digest, made(2))}) == 8


def test_each_revision_has_its_own_jit_caches_and_each_side_its_own_variables(tmp_path):
    project = Project(tmp_path, env={"OWN_CACHE": "{cache}/own", "MODE": "10"})
    project.environment["DG_JIT_CACHE_DIR"] = str(tmp_path / "shared")
    base = {"sample.py": COMPILES_ON_IMPORT, "benchmarks/b.py": USES_VARIABLES, "kernel.txt": "1"}
    project.pull_request(base, {"kernel.txt": "2"})
    caches = {f"b.track_cache('{name}')": (1, 2) for name in ("OWN_CACHE", "DG_JIT_CACHE_DIR")}
    assert values(project.continuous("--quick")) == caches | {"b.track_mode": (10, 10)}
    run = project.continuous("--quick", "--head-env", "MODE=30")
    assert values(run) == caches | {"b.track_mode": (10, 30)}
    assert "--head-env MODE=30" in run.cases["b.track_mode"]["reproduce"]
    assert "different values of MODE" in run.comparison["warnings"][0]["message"]


def test_exact_compares_with_base_itself_and_a_merge_base_never_takes_its_name(tmp_path):
    project = Project(tmp_path).pull_request(
        SIZE | {"sample.py": "SIZE = 4"}, {"sample.py": "SIZE = 2"}
    )
    project.git("tag", "v1.0.1")
    project.git("checkout", "--quiet", "main")
    project.commit()
    usual = project.continuous("v1.0.1", "main", "--quick")
    assert values(usual) == {"b.track_size": (4, 4)} and "v1.0.1" not in usual.stdout
    exact = project.continuous("v1.0.1", "main", "--quick", "--exact")
    assert values(exact) == {"b.track_size": (2, 4)} and "merge base" not in exact.stdout
    assert exact.comparison["base"]["label"] == "v1.0.1"


@pytest.fixture
def built(tmp_path):
    project = Project(tmp_path)
    project.configure({"build_command": "cp csrc/impl/k.h sample/size.txt", "install_command": []})
    reads = "SIZE = int(open(__path__[0] + '/size.txt').read())"
    project.write(SIZE | {"csrc/v1/k.h": "1", "csrc/v2/k.h": "2", "sample/__init__.py": reads})
    (project.root / "csrc/impl").symlink_to("v1")
    return project.pull_request({}, {})


def test_pointing_a_link_at_another_folder_is_a_new_build(built):
    (built.root / "csrc/impl").unlink()
    (built.root / "csrc/impl").symlink_to("v2")
    assert values(built.continuous("--quick")) == {"b.track_size": (1, 2)}


def test_each_revision_is_built_by_its_own_commands(built):
    built.configure({"build_command": "cp csrc/v2/k.h sample/size.txt", "install_command": []})
    built.commit()
    assert values(built.continuous("--quick")) == {"b.track_size": (1, 2)}


def test_a_link_that_leaves_the_checkout_is_refused_but_may_be_removed(tmp_path):
    project = Project(tmp_path)
    (project.root / "vendor").symlink_to(tmp_path)
    project.pull_request(SIZE | {"sample.py": "SIZE = 1"}, {})
    run = project.continuous("--quick")
    assert run.status == 2 and "The link vendor leads to" in run.stderr
    project.commit({"vendor": None})
    run = project.continuous("--quick")
    assert run.status == 0 and "without its link vendor" in run.comparison["warnings"][0]["message"]


def test_only_links_to_folders_or_code_outside_count_as_leaving(tmp_path):
    checkout, tree = tmp_path / "scratch/checkout", tmp_path / "tree"
    for folder in (checkout / "inner", tree, tmp_path / "sibling"):
        folder.mkdir(parents=True)
    links = {"near": "inner", "loop": "loop", "LICENSE": "../LICENSE"}
    for name, target in (links | {"far": "../sibling", "code.py": tmp_path / "code.py"}).items():
        (checkout / name).symlink_to(target)
    assert [str(name) for name in links_that_leave(checkout, tree)] == ["code.py", "far"]
