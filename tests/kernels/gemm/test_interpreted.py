import os
import subprocess
import sys
from pathlib import Path


def test_the_schedule_covers_every_element_and_no_more():
    """Through the portable kernel; the Hopper kernel shares the schedule."""
    tests = Path(__file__).parents[1]
    ran = subprocess.run(
        [sys.executable, "-m", "gemm.interpreted"],
        cwd=tests,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert ran.stdout == "exact\n", ran.stderr
