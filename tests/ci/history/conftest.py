import pytest

from support.in_process import InProcessProject

# The value is computed, not timed, so these runs hold on any machine.
BENCHMARKS = """
    import os

    class Kernel:
        params = [[1, 2]]
        param_names = ["n"]
        unit = "seconds"

        def track_cost(self, n):
            import sample
            return sample.cost(n) * float(os.environ.get("WEATHER", 1))
"""


@pytest.fixture
def project(tmp_path):
    """`project.costing(1, 1, None, 2)` makes a commit for each cost. None does not import."""
    project = InProcessProject(tmp_path, "my prøject", workers=2)
    project.write({"benchmarks/suite.py": BENCHMARKS, ".gitignore": "__pycache__\n.asv\nresults\n"})

    def costing(*costs):
        sources = (f"def cost(n): return n * {c}" if c else "raise OSError('no')" for c in costs)
        return [project.commit({"sample/__init__.py": source}) for source in sources]

    project.costing = costing
    return project
