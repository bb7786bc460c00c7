#!/usr/bin/env bash
# Tests kernelwatch under the oldest torch and triton that it supports, and under the newest.
# Arguments go to pytest. The environments are kept in .venv/versions; delete one to renew it.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ $# = 0 ]; then
    set -- tests/ci/{timing,fingerprints,machine_code,pytest_plugin,tracing} \
        tests/ci/suites/test_closures.py tests/ci/checks/test_dropped_results.py \
        tests/end_to_end/test_{kernel_benchmarks,outputs}.py tests/ci/worker/test_tuning.py
fi

test_with() {
    local folder=$PWD/.venv/versions/$1 python=$2 torch=$3 triton=$4
    shift 4
    [ -e "$folder" ] || micromamba create -y -q -p "$folder" -c conda-forge "$python" "$torch" pip
    if [ pyproject.toml -nt "$folder/.installed" ]; then
        "$folder/bin/pip" install -q "$triton" hypothesis -e '.[pytest]'
        touch "$folder/.installed"
    fi
    "$folder/bin/pip" list --format freeze | grep -E '^(torch|triton)=='
    # conda-forge's torch 2.6 looks for C++ headers there.
    CONDA_PREFIX=$folder "$folder/bin/python" -m pytest -q "$@" || status=1
}

status=0
test_with oldest python=3.10 pytorch-cpu=2.6 'triton==3.2.*' "$@"
test_with newest python=3.13 pytorch-cpu triton "$@"
exit $status
