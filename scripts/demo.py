"""The main job for real: slow one kernel down in a scratch clone, and let kernelwatch find it.

Then a short history, measured into a dashboard.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from kernelwatch.devices.finding import find_device

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "kernelwatch-report"
DASHBOARD = ROOT / "kernelwatch-dashboard"
# Two casts at one size, which is the smaller of these without a GPU.
CASES = ("-b", r"^casts\.(Nvfp4|Fp8Rowwise)\..*(4096, 4096|256, 1024)", "--no-baselines")
PATCHED = "kernels/lowbit/__init__.py"

# The history's runs are not paired, so on a busy CPU only a large step shows in so few commits.
REPEAT = """

_{kernel} = {kernel}


def {kernel}(x, **options):
    return [_{kernel}(x, **options) for _ in range(12)][-1]
"""

SLOWDOWN = '''

_quantize_nvfp4 = quantize_nvfp4


def quantize_nvfp4(x, **options):
    """Makes a trial run first."""
    _quantize_nvfp4(x, **options)
    return _quantize_nvfp4(x, **options)
'''


def git(folder: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=Demo", "-c", "user.email=demo@localhost"]
    unsigned = ["-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *unsigned, *arguments], cwd=folder, check=True)


def commit_patch(clone: Path, patch: str, subject: str) -> None:
    with (clone / PATCHED).open("a") as module:
        module.write(patch)
    git(clone, "commit", "--quiet", "--all", "-m", subject)


def kernelwatch(folder: Path, *arguments: str) -> int:
    print(f"\n$ kernelwatch {' '.join(arguments)}", flush=True)
    return subprocess.run([sys.executable, "-m", "kernelwatch", *arguments], cwd=folder).returncode


def build_dashboard(clone: Path) -> bool:
    """Lands a win and then a regression, amid commits that change nothing, and measures each."""

    def idle() -> None:
        for _ in range(1 if find_device().identity else 2):  # a GPU's timings are steadier
            git(clone, "commit", "--quiet", "--allow-empty", "-m", "Change no kernel")

    git(clone, "checkout", "--quiet", "main")
    git(clone, "branch", "--force", "before-the-demo")
    commit_patch(clone, REPEAT.format(kernel="quantize_fp8_rowwise"), "Repeat the rowwise cast")
    idle()
    git(clone, "checkout", "--quiet", "before-the-demo", "--", PATCHED)
    git(clone, "commit", "--quiet", "-m", "Stop repeating the rowwise cast")
    idle()
    commit_patch(clone, REPEAT.format(kernel="quantize_nvfp4"), "Repeat the nvfp4 cast")
    idle()
    return (
        kernelwatch(clone, "run", "before-the-demo..main", *CASES) == 0
        and kernelwatch(clone, "confirm") != 2
        and kernelwatch(clone, "publish", "--out", str(DASHBOARD)) == 0
    )


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="kernelwatch-demo-") as scratch:
        clone = Path(scratch, "lowbit")
        git(ROOT, "-c", "advice.detachedHead=false", "clone", "--quiet", ".", str(clone))
        git(clone, "checkout", "--quiet", "-B", "main")
        git(clone, "checkout", "--quiet", "-B", "slower-nvfp4")
        commit_patch(clone, SLOWDOWN, "Make a trial run first in nvfp4")
        status = kernelwatch(clone, "continuous", "main", "HEAD", *CASES, "--out", str(OUT))
        if status != 1:
            print(f"The planted slowdown should have given exit status 1, not {status}.")
            return 1
        print("Exit status 1: this pull request would be blocked.")
        if not build_dashboard(clone):
            return 1
    print(f"\nOpen {OUT / 'report.html'} and {DASHBOARD / 'index.html'}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
