"""asv's `repo` as an address: the project itself, or one that the suite is kept apart from."""

import pytest

from kernelwatch.config import load_config
from kernelwatch.errors import UserError
from kernelwatch.history.store import Store
from support.projects import Project

TRACK = "import sample\ndef track_cost():\n    return sample.COST\n"
TEST = "import sample\ndef test_cost(benchmark):\n    assert benchmark(abs, sample.COST) == 1\n"


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path / "cache"))
    library = Project(tmp_path, "library")
    library.write({"asv.conf.json": None, "benchmarks/__init__.py": None})
    library.commits = [library.commit({"sample/__init__.py": f"COST = {n}"}) for n in (1, 2)]
    return library


def suite_for(library, **settings):
    suite = Project(library.folder, "suite")
    suite.configure({"repo": library.root.as_uri(), "benchmark_dir": "benchmarks"}, **settings)
    suite.commit({"benchmarks/b.py": TRACK, "tests/test_it.py": TEST})
    return suite


def repository_of(project):
    return load_config(project.root / "asv.conf.json").repository


def test_both_kinds_of_suite_measure_the_project_and_not_an_installed_copy(library):
    suite = suite_for(library, pytest=["tests"])
    suite.write({"site/sample/__init__.py": "COST = 0"})
    suite.environment["PYTHONPATH"] = str(suite.root / "site")
    run = suite.continuous("main~", "main", "--quick")
    tracked = run.cases["b.track_cost"]
    assert (tracked["base"]["value"], tracked["head"]["value"]) == (1, 2)
    assert run.verdicts["tests/test_it.py::test_cost"] == "wrong"
    assert [run.comparison[side]["commit"] for side in ("base", "head")] == library.commits
    assert not any("repo" in w["message"].split() for w in run.comparison["warnings"])


def test_the_history_follows_the_projects_commits_and_is_pushed_to_the_suites_remote(library):
    suite, remote = (
        suite_for(library, history_branch="results", workers=2),
        library.folder / "r.git",
    )
    suite.git("init", "--quiet", "--bare", str(remote))
    suite.git("remote", "add", "origin", str(remote))
    assert suite.run("run", "ALL").status == 0
    store = Store(suite.root / ".asv" / "history")
    values = {r.commit: r.results[0].value for r in store.records(pytest.fail)}
    assert values == dict(zip(library.commits, (1, 2), strict=True))
    assert suite.report("compare", "main~", "main").verdicts == {"b.track_cost": "slower"}
    assert "Git does not know" not in suite.run("publish").stdout
    assert "results" in suite.git("ls-remote", "origin")
    assert library.git("branch", "--format=%(refname:short)") == "main"


def test_new_commits_and_pull_requests_are_fetched_and_a_lost_remote_is_a_warning(library, capsys):
    suite = suite_for(library)
    assert repository_of(suite).resolve("main") == library.commits[-1]
    newest, proposed = library.commit(), library.commit()
    library.git("update-ref", "refs/pull/7/head", proposed)
    library.git("reset", "--quiet", "--hard", newest)
    fetched = repository_of(suite)
    names = ("main", "HEAD", "refs/pull/7/head~", "refs/pull/7/head")
    assert [fetched.resolve(name) for name in names] == [newest, newest, newest, proposed]
    with pytest.raises(UserError, match="a revision of the project"):
        fetched.resolve(suite.git("rev-parse", "HEAD"))

    library.root.rename(library.folder / "gone")
    assert repository_of(suite).resolve("main") == newest
    assert "Cannot fetch" in capsys.readouterr().err


def test_a_project_that_cannot_be_fetched_is_refused(library):
    suite = suite_for(library)
    library.root.rename(library.folder / "gone")
    with pytest.raises(UserError, match='Cannot fetch the repository that "repo" names'):
        repository_of(suite)


@pytest.mark.parametrize("sign", ["remote", "code", "history"])
def test_a_project_that_names_its_own_address_is_measured_where_it_lies(library, sign):
    own = Project(library.folder, "own")
    address = library.root if sign == "history" else library.folder / "unreachable"
    own.configure({"repo": address.as_uri(), "project": "sample" if sign == "code" else "other"})
    if sign == "history":
        own.write({".gitignore": None})
        own.git("pull", "--quiet", str(library.root), "main")
    elif sign == "remote":
        own.git("remote", "add", "upstream", f"{address}.git/")
    own.commit({"sample/__init__.py": "COST = 3"})
    assert repository_of(own).root == own.root
