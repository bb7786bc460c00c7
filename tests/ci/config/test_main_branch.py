import pytest
import yaml

from kernelwatch.config import load_config
from kernelwatch.history.timeline import Timeline
from kernelwatch.scaffold.project import config_text
from kernelwatch.scaffold.workflows import workflow_files
from support.projects import Project


@pytest.mark.parametrize(
    ("local", "origins", "expected"),
    [
        (["master"], "develop", "develop"),
        (["master", "topic"], None, "master"),
        (["trunk"], None, "trunk"),
    ],
)
@pytest.mark.parametrize("branches", [["HEAD"], []])
def test_every_command_takes_the_same_main_branch(tmp_path, branches, local, origins, expected):
    project = Project(tmp_path)
    project.configure({"branches": branches})
    project.git("checkout", "-q", "-b", local[0])
    project.commit()
    for name in local[1:]:
        project.git("checkout", "-q", "-b", name)
    if origins:
        project.git("update-ref", f"refs/remotes/origin/{origins}", "HEAD")
        project.git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{origins}")
    config = load_config(project.root / "asv.conf.json")
    history = workflow_files(config, project.root, "kernelwatch")["kernelwatch-history.yml"]
    assert config.main_branch == Timeline(config, {}).branch == expected
    assert f'"branches": ["{expected}"]' in config_text(config.repository)
    assert yaml.safe_load(history)[True]["push"]["branches"] == [expected]
