"""Checks, with no GPU, that each of lowbit's kernels compiles and fits on these architectures.

python scripts/inspect_lowbit.py sm_90 sm_100
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = "tests/kernels/launch_everything.py"


def main(architectures: list[str]) -> int:
    with tempfile.TemporaryDirectory() as out:
        options = ["--all", "--script", SCRIPT, "--arch", ",".join(architectures), "--out", out]
        command = [sys.executable, "-m", "kernelwatch", "inspect", "HEAD", *options]
        if status := subprocess.run(command, cwd=Path(__file__).parents[1]).returncode:
            return status
        result = json.loads(Path(out, "comparison.json").read_bytes())
    names = (change["name"] or "" for change in result["unmeasured"] if change["kind"] == "kernel")
    # The other functions are parts of kernels. No one architecture launches all.
    is_whole = {"sm_90", "sm_100"} <= set(architectures)
    if idle := [name for name in names if is_whole and name.endswith(("_kernel", "_gemm"))]:
        print(f"{SCRIPT} does not launch {', '.join(idle)}.")
    return int(bool(idle or result["inspection"]["astray"]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
