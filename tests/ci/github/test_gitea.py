"""The same calls against a server that we did not write."""

import base64
import os
import socket
import subprocess
import time

import pytest
import requests

from kernelwatch.formats.comparison import encode_comparison
from support.pull_requests import TOOLS, result

GITEA = TOOLS / "conda/bin/gitea"
CONFIG = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = error
"""


@pytest.fixture
def gitea(github, tmp_path, monkeypatch):
    """Calls the API of a fresh Gitea, at which the environment now points."""
    if not GITEA.exists():
        pytest.skip("needs Gitea: run scripts/install-test-tools.sh")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    home = tmp_path / "gitea"
    home.mkdir()
    (home / "app.ini").write_text(CONFIG.format(port=port))
    command = [GITEA, "--work-path", home, "--config", home / "app.ini"]
    options = {"env": {**os.environ, "HOME": str(home)}, "text": True}
    user = ["--username=octo", "--random-password", "--email=octo@example.com", "--access-token"]
    subprocess.check_output([*command, "migrate"], **options)
    created = subprocess.check_output([*command, "admin", "user", "create", *user], **options)
    token = created.split()[-1]
    url = f"http://127.0.0.1:{port}/api/v1"
    monkeypatch.setenv("GITHUB_API_URL", url)
    monkeypatch.setenv("GITHUB_TOKEN", token)

    def call(path, **body):
        headers = {"Authorization": f"token {token}"}
        method = "POST" if body else "GET"
        answer = requests.request(method, f"{url}/{path}", json=body, headers=headers, timeout=60)
        answer.raise_for_status()
        return answer.json()

    with subprocess.Popen([*command, "web"], **options) as server:
        try:
            deadline = time.monotonic() + 60
            while server.poll() is None and time.monotonic() < deadline:
                try:
                    call("version")
                    break
                except requests.ConnectionError:
                    time.sleep(0.1)
            yield call
        finally:
            server.kill()


def test_gitea_takes_the_comment_its_update_and_the_status(gitea, kernelwatch, tmp_path):
    repository = "repos/octo/kernels"
    gitea("user/repos", name="kernels", auto_init=True, default_branch="main")
    gitea(f"{repository}/contents/k.py", content=base64.b64encode(b"1").decode(), new_branch="tune")
    pull = gitea(f"{repository}/pulls", title="Tune", head="tune", base="main")
    head = pull["head"]["sha"]
    (tmp_path / "asv.conf.json").write_text('{"kernelwatch": {"comment": {"author": "octo"}}}')

    for verdict, state in [("slower", "failure"), ("unchanged", "success")]:
        (tmp_path / "c.json").write_bytes(encode_comparison(result(verdict, head)))
        outcome = kernelwatch("comment", "c.json", "--pr", pull["number"], "--name", "gpu")
        assert outcome.status == 0, outcome.err
        (comment,) = gitea(f"{repository}/issues/{pull['number']}/comments")
        assert verdict in comment["body"].splitlines()[1]
        (status,) = gitea(f"{repository}/commits/{head}/status")["statuses"]
        assert (status["context"], status["status"]) == ("kernelwatch / gpu", state)
