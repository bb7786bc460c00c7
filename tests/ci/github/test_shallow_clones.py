import re
import shlex

import pytest

from kernelwatch.errors import UserError
from kernelwatch.git import Repository
from support.projects import Project


@pytest.mark.parametrize("base", ["main", "origin/main", "main~1", "v1", "{full}", "{full:.10}"])
def test_the_advice_brings_a_detached_single_branch_clone_its_base(tmp_path, base):
    project = Project(tmp_path)
    fork = project.commit()
    project.git("branch", "change")
    base = base.format(full=project.commit({"later.py": ""}))
    project.git("tag", "v1")
    project.git("checkout", "--quiet", "change")
    project.commit({"change.py": ""})
    project.git("clone", "--quiet", "--depth=1", project.root.as_uri(), str(tmp_path / "clone"))
    clone = Repository(tmp_path / "clone")
    clone.git("checkout", "--detach")
    with pytest.raises(UserError) as refusal:
        clone.merge_base(base, "HEAD")
    (advice,) = re.findall(r"`git (fetch.*?)`", refusal.value.remedy)
    clone.git(*shlex.split(advice))
    assert clone.merge_base(base, "HEAD") == fork
