"""Converted layers under FSDP2 and tensor parallelism, in two processes that gloo joins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lowbit.models.parallel import SHARDS_INTEGERS
from models import ranks

pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "models.ranks", folder]
    processes = [subprocess.Popen([*command, rank], env=env) for rank in "01"]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


@pytest.mark.parametrize("order", ranks.ORDERS)
@pytest.mark.parametrize("recipe", ranks.RECIPES)
@pytest.mark.parametrize("case", ranks.CASES)
def test_two_ranks_compute_what_one_does_and_each_holds_its_share(results, case, recipe, order):
    # Under fp8 a rank scales the part of each row that it has, and so rounds differently.
    exact = case in ("fsdp", "fsdp after a step", "fsdp of experts")
    most = 1e-6 if exact else 0.08 if recipe.startswith("fp8") else 0.01
    for of_rank in results:
        found = of_rank[f"{case}, {recipe}, {order}"]
        assert "raised" not in found, found["raised"]
        assert found["converted"] and found["same state"] and found["error"] < most
    shares = [of_rank[f"{case}, {recipe}, {order}"]["share"] for of_rank in results]
    whole = case.startswith("fsdp") and recipe.endswith("weights") and not SHARDS_INTEGERS
    assert sum(shares) < 1.1 or whole or not ranks.CASES[case][2]
