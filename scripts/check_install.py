"""Installs the working tree as users do, from a wheel and from a git URL, and uses each elsewhere.

It needs a package index, for the dependencies.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from kernelwatch.git import Repository
from kernelwatch.revisions.checkout import check_out

ROOT = Path(__file__).resolve().parents[1]
PACKAGE_FOLDERS = ("ci", "kernels", "reports")
TRACKED = "import sample\n\ndef track_cost():\n    return sample.COST\n"


def run(*command: object, cwd: Path, status: int = 0) -> str:
    words = [str(word) for word in command]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=variables, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(words)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(problem)


def commit_all(folder: Path) -> None:
    run("git", "init", "--quiet", "--initial-branch=main", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    identity = ("-c", "user.name=Check", "-c", "user.email=check@localhost")
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "-m", "All", cwd=folder)


def build_wheel(source: Path, folder: Path) -> Path:
    packaged = {
        path.relative_to(source / name).as_posix()
        for name in PACKAGE_FOLDERS
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, source, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        missing = sorted(packaged - set(archive.namelist()))
    require(not missing, f"The wheel lacks {missing}. Add them to package-data in pyproject.toml.")
    return wheel


def install_and_use(requirement: str, programs: Path, folder: Path) -> None:
    project = folder / "project"
    project.mkdir(parents=True)
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=folder)
    heavy = [path.name for path in programs.parent.glob("lib/*/site-packages/torch*")]
    require(not heavy, f"Installing kernelwatch brought {heavy}.")

    kernelwatch = programs / "kernelwatch"
    (project / "sample.py").write_text("COST = 1\n")
    run("git", "init", "--quiet", "--initial-branch=main", cwd=project)
    run(kernelwatch, "init", cwd=project)
    (project / "benchmarks" / "cost.py").write_text(TRACKED)
    commit_all(project)
    (project / "sample.py").write_text("COST = 2\n")
    run(kernelwatch, "continuous", "--out", folder, cwd=project, status=1)
    cases = json.loads((folder / "comparison.json").read_text())["cases"]
    ratios = {case["name"]: case["ratio"] for case in cases}
    require(ratios["cost.track_cost"] == 2, f"The doubled cost was missed: {ratios}")
    require(ratios["example.Sort.time_sorted"], "The example did not run.")
    run(kernelwatch, "run", "-b", "cost", cwd=project)
    run(kernelwatch, "publish", "--out", folder / "site", cwd=project)
    print(f"{run(kernelwatch, '--version', cwd=folder).strip()} works from {requirement}")
    run(*pip, "uninstall", "--yes", "kernelwatch", cwd=folder)
    run(programs / "python", "-c", "import kernelwatch", cwd=folder, status=1)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="kernelwatch-install-") as name:
        scratch = Path(name)
        os.environ["KERNELWATCH_CACHE_DIR"] = str(scratch / "cache")
        source = check_out(Repository.containing(ROOT), None, scratch / "source").root
        shutil.rmtree(source / ".git")  # a copy's own repository is on no branch
        commit_all(source)
        # The second install finds the first one's dependencies, and nothing else.
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=scratch)
        programs = scratch / "venv" / "bin"
        install_and_use(str(build_wheel(source, scratch)), programs, scratch / "from-wheel")
        install_and_use(f"git+{source.as_uri()}", programs, scratch / "from-git")


if __name__ == "__main__":
    main()
