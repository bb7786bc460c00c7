"""Other versions of some packages, in a cached environment on top of the user's."""

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from kernelwatch.caches import cache_folder, entry_lock
from kernelwatch.errors import UserError, explaining_os_errors
from kernelwatch.revisions.builds.environment import BuildEnvironment
from kernelwatch.revisions.checkout import digest_of
from kernelwatch.revisions.interpreters import describe_python

_FINISHED = "finished"
_EXACT = re.compile(r"[^=<>~!]+===?[^*,]+")
_DAY = 24 * 3600
_LINES_SHOWN = 6


def python_with(python: str, requirements: Sequence[str], say: Callable[[str], None]) -> str:
    """`python` itself, if it already has what is asked for."""
    if not requirements:
        return python
    interpreter = describe_python(python)
    paths = {each: digest_of(Path(each)) for each in requirements if each.startswith(os.sep)}
    # A range stands for its newest version, which may be another tomorrow.
    is_open = not all(each in paths or _EXACT.fullmatch(each) for each in requirements)
    indexes = sorted(item for item in os.environ.items() if item[0].startswith("PIP_"))
    facts = interpreter, sorted(requirements), paths, indexes, is_open and time.time() // _DAY
    entry = cache_folder("overlays") / hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
    environment, wanted = BuildEnvironment(entry, interpreter), " ".join(requirements)
    remedy = "Free some disk space, or set KERNELWATCH_CACHE_DIR."
    with entry_lock(entry), explaining_os_errors(f"Cannot install {wanted}", remedy):
        if not (entry / _FINISHED).exists():
            say(f"Installing {wanted} in {entry}")
            shutil.rmtree(entry, ignore_errors=True)
            environment.create()
            # pip would skip a wheel of the version that the user has, whatever is in it.
            with ExitStack() as stack:
                for wheel in (Path(each) for each in paths if each.endswith(".whl")):
                    stack.enter_context(environment.hiding_installed_copy(wheel))
                _install(environment, requirements, upgrade=is_open)
            (entry / _FINISHED).touch()
        entry.touch()
    if not (installed := [path for path in environment.installed() if path.suffix == ".dist-info"]):
        return python
    seen = describe_python(own := str(entry / "bin" / "python")).versions
    for name, _, version in (path.stem.partition("-") for path in installed):
        if seen.get(name.lower()) != version:
            raise UserError(
                f"{name} {version} was installed, but Python finds {seen.get(name.lower())} first.",
                "Take its folder out of PYTHONPATH.",
            )
    return own


def _install(environment: BuildEnvironment, requirements: Sequence[str], *, upgrade: bool) -> None:
    pip = [str(environment.root / "bin" / "python"), "-m", "pip", "install", "--no-input"]
    done = subprocess.run(
        [*pip, *["--upgrade"] * upgrade, "--", *requirements],
        cwd=environment.root,  # or a `pip.py` of the project's would run
        env=environment.variables(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        shutil.rmtree(environment.root, ignore_errors=True)
        lines = (done.stderr or done.stdout).splitlines()
        said = [line for line in lines if line.strip() and not line.startswith("[notice]")]
        # This goes into the report, and an index's address may hold a token.
        cause = re.sub(r"(?<=//)[^/\s]*@", "", "\n".join(said[-_LINES_SHOWN:]))
        raise UserError(
            f"pip could not install {' '.join(requirements)}:\n{cause}",
            "Check the name and the version, and that pip reaches an index that has them. "
            "PIP_EXTRA_INDEX_URL adds one.",
        )
