"""A loopback stand-in for one GitHub repository, with GitHub's limits, paging and faults.

Import the fixture: `from support.github_server import github`. It points the environment at the
server, and records the client's pauses in `github.pauses` instead of waiting.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from support.github_repository import Refusal, Repository

TOKEN = "loopback-token-5f3a9c"
PREFIX = "/api/v3"  # as on GitHub Enterprise Server


@dataclass
class Fault:
    """What to do instead of answering requests that match "METHOD path".

    With no status the connection is dropped, or with `hangs` left silent. With `lands`, the
    request takes effect all the same. `then` runs when the fault strikes.
    """

    request: str
    status: int | None = None
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    times: int = 1
    lands: bool = False
    hangs: bool = False
    then: Callable[[], object] = lambda: None


class GitHubServer(Repository):
    def __init__(self, name="octo/kernels"):
        super().__init__()
        self.name = name
        self.faults = []
        self.requests = []  # "METHOD path"
        self.pauses = []
        self.stopping = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.github = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{PREFIX}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def environment(self):
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_REPOSITORY": self.name,
            "GITHUB_TOKEN": TOKEN,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    @property
    def writes(self):
        return [request for request in self.requests if not request.startswith("GET")]

    def fail(self, request, status=None, **details):
        self.faults.append(Fault(request, status, **details))

    def stop(self):
        self.stopping.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        github = self.server.github
        address = urlsplit(self.path)
        path = address.path.removeprefix(f"{PREFIX}/repos/{github.name}/")
        query = dict(parse_qsl(address.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = f"{self.command} {path}"
        github.requests.append(request)
        if self.headers.get("Authorization") not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            return self.answer(401, {"message": "Bad credentials"})
        if self.headers.get("X-GitHub-Api-Version") != "2022-11-28":
            return self.answer(400, {"message": "Unsupported API version"})
        fault = next((f for f in github.faults if f.times and re.match(f.request, request)), None)
        if fault:
            fault.times -= 1
            if fault.lands:
                github.handle(request, query, body)
            fault.then()
            if fault.hangs:
                github.stopping.wait(30)
            elif fault.status:
                self.answer(fault.status, {"message": fault.message}, fault.headers)
            return None
        try:
            result = github.handle(request, query, body)
        except Refusal as refusal:
            return self.answer(refusal.status, {"message": refusal.message})
        if isinstance(result, list):
            return self.answer_page(result, path, query)
        return self.answer({"POST": 201, "DELETE": 204}.get(self.command, 200), result)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def answer_page(self, items, path, query):
        github = self.server.github
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        following = f"{github.url}/repos/{github.name}/{path}?"
        following += urlencode({**query, "page": page + 1})
        links = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        self.answer(200, items[(page - 1) * size : page * size], links)

    def answer(self, status, document, headers=None):
        content = b"" if status == 204 else json.dumps(document).encode()
        self.send_response_only(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in {**usual, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def github(monkeypatch):
    server = GitHubServer()
    # These tests may themselves be running in GitHub Actions.
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GH_"))]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("kernelwatch.github.client.sleep", server.pauses.append)
    yield server
    server.stop()
