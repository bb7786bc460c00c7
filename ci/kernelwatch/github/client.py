"""One repository's REST API as plain JSON, over github3.py's session.

github3.py's models are left aside: they fail on a null user, follow addresses found in responses
and never retry.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from time import sleep
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests
from github3.session import GitHubSession

from kernelwatch.errors import UserError
from kernelwatch.github.retries import (
    MAX_ATTEMPTS,
    MAX_TOTAL_WAIT,
    is_rate_limit,
    pause_before_retry,
)
from kernelwatch_reports.render.formatting import clip, one_line

Json = dict[str, Any]
# Called before a write is tried again. What it returns, unless None, stands for the answer.
Recheck = Callable[[], Json | None]

TIMEOUT = 20.0  # seconds; GitHub itself gives up on a request after 10
_MAX_PAGES = 300
_REMEDIES = {
    401: "Set GITHUB_TOKEN to a token that is valid.",
    403: "Give the token the permission that this call needs.",
    404: "Check GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the repository.",
    410: "Turn the feature on in the repository's settings.",
}


class GitHubError(UserError):
    """`status` is None where GitHub gave no usable answer."""

    def __init__(self, cause: str, remedy: str, status: int | None, *, denied: bool = False):
        super().__init__(cause, remedy)
        self.status = status
        self.denied = denied  # for want of a permission, rather than by a rate limit


class GitHub:
    """Paths are relative to the repository: "issues/7/comments"."""

    def __init__(self, api_url: str, repository: str, token: str) -> None:
        if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", api_url):
            raise UserError(
                "GITHUB_API_URL is not a plain http or https address.",
                "For GitHub Enterprise Server it is https://HOST/api/v3.",
            )
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise UserError(
                f"The repository {repository!r} is not of the form OWNER/NAME.",
                "Set GITHUB_REPOSITORY to it.",
            )
        # requests would quote a malformed header, token and all, in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise UserError(
                "GITHUB_TOKEN is not set, or holds spaces or other characters that no token has.",
                "In a workflow, give the step `env: GITHUB_TOKEN: ${{ github.token }}`.",
            )
        self.repository = repository
        self._token = token
        self._waited = 0.0
        self._session = GitHubSession(TIMEOUT, TIMEOUT)
        self._session.base_url = api_url.rstrip("/")
        self._session.token_auth(token)
        self._session.headers.update(
            {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        )

    @classmethod
    def from_environment(cls) -> GitHub:
        """From the variables that GitHub Actions sets, and GITHUB_TOKEN or GH_TOKEN."""
        return cls(
            os.environ.get("GITHUB_API_URL") or "https://api.github.com",
            os.environ.get("GITHUB_REPOSITORY", ""),
            (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")).strip(),
        )

    def get(self, path: str) -> Json:
        return self._object("GET", path, None, None)

    def get_all(
        self, path: str, params: Mapping[str, str] | None = None, *, under: str | None = None
    ) -> Iterator[Json]:
        """Every item of a list, page by page. Some answers hold theirs `under` a key."""
        query = {"per_page": "100", **(params or {})}
        for _ in range(_MAX_PAGES):
            items, links = self._send("GET", path, query=query)
            items = items.get(under) if under and isinstance(items, dict) else items
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise self._not_the_api(path)
            yield from items
            if "next" not in links:
                return
            # Only the link's query is used, so that the token goes to no other address.
            query = {**query, **dict(parse_qsl(urlsplit(links["next"]["url"]).query))}
        raise GitHubError(f"{path} has over {_MAX_PAGES} pages.", "Narrow the listing.", None)

    def post(self, path: str, body: Json, *, find_existing: Recheck | None) -> Json:
        """Create something once.

        A POST whose answer was lost may have landed, so `find_existing` looks for its result
        before each new try. Pass None only where a duplicate does no harm.
        """
        return self._object("POST", path, body, find_existing)

    def patch(self, path: str, body: Json, *, recheck: Recheck | None = None) -> Json:
        return self._object("PATCH", path, body, recheck)

    def delete(self, path: str) -> None:
        try:
            self._send("DELETE", path)
        except GitHubError as error:
            if error.status != 404:
                raise

    def _object(self, method: str, path: str, body: Json | None, recheck: Recheck | None) -> Json:
        answer, _ = self._send(method, path, body=body, recheck=recheck)
        if not isinstance(answer, dict):
            raise self._not_the_api(path)
        return answer

    def _send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Json | None = None,
        recheck: Recheck | None = None,
    ) -> tuple[Any, dict[str, dict[str, str]]]:
        """The answer's JSON and its links."""
        url = f"{self._session.base_url}/repos/{self.repository}/{path}"
        attempt = 0
        while True:
            response: requests.Response | None = None
            try:
                # A redirect would turn a write into a GET that seems to succeed.
                response = self._session.request(
                    method, url, params=query, json=body, allow_redirects=method == "GET"
                )
            except requests.RequestException as error:
                problem = f"no answer from {self._session.base_url} ({type(error).__name__})"
            if response is not None:
                if response.status_code < 300:
                    return _json(response), response.links
                problem = f"{response.status_code} {self._message(response)}"
            pause = pause_before_retry(response, attempt)
            attempt += 1
            if pause is None or attempt == MAX_ATTEMPTS or self._waited + pause > MAX_TOTAL_WAIT:
                raise _failure(f"{method} {path} failed: {problem}.", response, pause)
            print(f"kernelwatch: {problem}; trying again in {pause:.0f} s.", file=sys.stderr)
            self._waited += pause
            sleep(pause)
            if recheck and (found := recheck()) is not None:
                return found, {}

    def _message(self, response: requests.Response) -> str:
        answer = _json(response)
        said = answer.get("message") if isinstance(answer, dict) else None
        message = str(said or response.reason).replace(self._token, "***")
        return clip(one_line(message), 200).rstrip(".")

    def _not_the_api(self, path: str) -> GitHubError:
        return GitHubError(
            f"The answer from {self._session.base_url} for {path} is not what GitHub's API gives.",
            "Check GITHUB_API_URL; for GitHub Enterprise Server it ends in /api/v3.",
            None,
        )


def _json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


def _failure(cause: str, response: requests.Response | None, pause: float | None) -> GitHubError:
    if response is None:
        return GitHubError(cause, "Check GITHUB_API_URL and the network, then try again.", None)
    status = response.status_code
    if is_rate_limit(response):
        return GitHubError(cause, f"This is a rate limit: try again in {pause:.0f} s.", status)
    usual = "Try again later." if status >= 500 else "Check GITHUB_REPOSITORY and GITHUB_API_URL."
    return GitHubError(cause, _REMEDIES.get(status, usual), status, denied=status in (403, 404))
