"""Runs asv's benchmark script under our import rules: RULES_JSON SCRIPT [ARGUMENT...]."""

import json
import os
import runpy
import sys

from kernelwatch.worker.import_guard import apply_import_rules
from kernelwatch.worker.own_kernels import keep_to_own_kernels
from kernelwatch.worker.protocol import ImportRules

if __name__ == "__main__":
    # `python -m` put the current folder here, and it may hold the working tree's code.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    rules = ImportRules(**json.loads(sys.argv[1]))
    apply_import_rules(rules)
    keep_to_own_kernels(rules)
    # Without this, asv's script takes PYTHONPATH's entries off the import path.
    os.environ["ASV_PYTHONPATH"] = os.environ["PYTHONPATH"]
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
