import os
import subprocess
import sys


def assert_passes_in_tritons_interpreter(test_file):
    # Triton chooses between compiler and interpreter on import, so this takes a fresh process.
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test_file],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout
