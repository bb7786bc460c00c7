import shutil

import pytest

from kernelwatch.config.loading import config_from_data
from kernelwatch.revisions.builds.recipe import Recipe, cache_key
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.revisions.interpreters import Interpreter
from support.projects import Project

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SETUP = """
    from setuptools import Extension, setup

    setup(name="sample", version="1.0", packages=["sample"],
          ext_modules=[Extension("sample._native", ["csrc/native.c"], extra_compile_args=["-O0"])])
"""
NATIVE = """
    #include <Python.h>
    static PyObject *cost(PyObject *self, PyObject *none) { return PyLong_FromLong(%s); }
    static PyMethodDef methods[] = {{"cost", cost, METH_NOARGS, NULL}, {NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};
    PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"""
BASE = {
    "setup.py": SETUP,
    "csrc/native.c": NATIVE % 100,
    "sample/__init__.py": "from sample._native import cost\nEXTRA = 0\n",
    "benchmarks/b.py": "from sample import *\ndef track_cost():\n    return cost() + EXTRA\n",
}
IN_PLACE = {"build_command": "python setup.py build_ext --inplace", "install_command": []}


def values(run, label="b.track_cost"):
    assert label in run.cases, run.stdout + run.stderr
    return [run.cases[label][side]["value"] for side in ("base", "head")]


def test_two_commits_of_one_version_get_a_pip_build_each_and_keep_it(tmp_path):
    project = Project(tmp_path, "a project é", build="pip")
    project.pull_request(BASE, {"csrc/native.c": NATIVE % 150})
    first = project.continuous("main", "HEAD")
    assert (first.status, values(first)) == (1, [100, 150])
    assert first.comparison["warnings"] == []

    again = project.continuous("--quick")
    assert values(again) == [100, 150]
    assert again.stderr.count("Using the cached build") == 2
    assert project.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(("asv", "build"), [({}, "pip"), (IN_PLACE, None)], ids=["pip", "in place"])
def test_a_build_keyed_on_native_sources_is_shared_but_the_python_is_not(tmp_path, asv, build):
    project = Project(tmp_path, asv=asv, build=build, native_sources=["csrc/**/*.c"])
    project.pull_request(BASE, {"sample/__init__.py": BASE["sample/__init__.py"] + "EXTRA = 7\n"})
    run = project.continuous("--quick")
    assert values(run) == [100, 107]
    assert run.stderr.count("Building ") == 1


@pytest.mark.parametrize(
    ("changed", "is_shared"),
    [
        *((name, True) for name in ("sample/a.py", "README.md", "tools/plot.py")),
        *((name, False) for name in ("gen/a.py", "other/a.cuh", "other/a.inc", "setup.py")),
        *((name, False) for name in ("Makefile", "Cargo.toml", "tools/flags.sh", "tools/make.py")),
    ],
)
def test_native_code_changes_the_key_even_if_the_setting_forgot_it(tmp_path, changed, is_shared):
    config = config_from_data(tmp_path / "c.json", {"kernelwatch": {"native_sources": ["gen"]}})
    (tmp_path / changed).parent.mkdir(exist_ok=True)
    (tmp_path / "gen").mkdir(exist_ok=True)
    (tmp_path / "gen/b.py").touch()
    keys, recipe = set(), Recipe(["python {build_dir}/tools/make.py"], None)
    for text in "ab":
        (tmp_path / changed).write_text(text)
        checkout, python = Checkout(tmp_path, None, text), Interpreter("python", [], {})
        keys.add(cache_key(config, recipe, checkout, python, None, {}))
    assert (len(keys) == 1) == is_shared


def test_native_sources_are_refused_where_they_would_freeze_the_projects_python(tmp_path):
    install = "sh -c 'cp -r sample \"$VIRTUAL_ENV\"/lib/*/site-packages'"
    settings = {"native_sources": ["csrc"], "source_dirs": ["csrc"]}
    project = Project(tmp_path, asv={"install_command": install}, **settings)
    run = project.pull_request(BASE, {}).continuous("--quick")
    assert run.status == 2
    assert "The build copies sample/__init__.py" in run.stderr


def test_code_may_be_imported_from_the_folder_that_the_build_makes(tmp_path):
    asv = {"build_command": "python setup.py build --build-lib build/out"}
    project = Project(tmp_path, asv=asv, source_dirs=["build/out"])
    project.pull_request(BASE, {"csrc/native.c": NATIVE % 150})
    assert values(project.continuous("--quick")) == [100, 150]

    project.configure(asv, source_dirs=["build/out"], native_sources=["csrc"])
    assert "The build copies sample/__init__.py" in project.continuous("--quick").stderr


def test_asvs_commands_install_beside_the_users_copy_of_the_same_version(tmp_path):
    asv = {
        "repo_subdir": "python",
        "build_command": [
            "git describe --tags --exact-match main",
            "return-code=any false",
            "CFLAGS=-g0 pip wheel --no-deps --no-build-isolation -w {build_cache_dir} .",
        ],
        "install_command": ["in-dir={env_dir} pip install --no-index {wheel_file}"],
    }
    project = Project(tmp_path, asv=asv, source_dirs=[])
    project.commit({n if n.startswith("bench") else f"python/{n}": t for n, t in BASE.items()})
    project.git("tag", "v1")
    users = tmp_path / "site"
    (users / "sample-1.0.dist-info").mkdir(parents=True)
    (users / "sample-1.0.dist-info/METADATA").write_text("Name: sample\nVersion: 1.0\n")
    (users / "sample.py").write_text("cost, EXTRA = lambda: -1, 0\n")
    inherited = project.environment.get("PYTHONPATH", "")
    project.environment["PYTHONPATH"] = f"{users}:{inherited}".rstrip(":")

    assert values(project.continuous("--quick")) == [100, 100]
    assert sorted(path.name for path in users.iterdir()) == ["sample-1.0.dist-info", "sample.py"]


def test_a_failed_build_shows_its_log_and_is_broken_on_head_but_an_error_on_base(tmp_path):
    project = Project(tmp_path, asv=IN_PLACE)
    project.pull_request(BASE, {"csrc/native.c": NATIVE % "no_such_name"})
    run = project.continuous()
    assert (run.status, run.verdicts) == (1, {"build": "broken"})
    failure = run.cases["build"]["head"]["failure"]
    assert failure["message"].startswith("The build failed: csrc/native.c:3:")
    assert "no_such_name" in failure["details"]
    assert "no_such_name" in run.stderr

    project.commit({"csrc/native.c": NATIVE % 1})
    run = project.continuous("HEAD~", "HEAD")
    assert run.status == 2
    assert "The build of base failed" in run.stderr
    assert "no_such_name" in run.comparison["error"]


def test_a_build_that_hangs_is_stopped(tmp_path):
    project = Project(tmp_path, asv={"build_command": "sleep 600", "install_timeout": 0.2})
    project.commit(BASE)
    run = project.run("run", "HEAD^!")
    assert run.status == 2
    assert "it ran past install_timeout, 0.2 s" in run.stderr


def test_native_sources_imported_unbuilt_are_warned_of(tmp_path):
    project = Project(tmp_path)
    project.commit(BASE)
    run = project.continuous("--quick")
    assert run.status == 2
    assert "native sources but is imported unbuilt" in run.stdout
