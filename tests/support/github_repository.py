"""The state and routes behind the loopback GitHub server."""

import itertools
import re

BOT = "github-actions[bot]"
MAX_BODY = 65_536


class Refusal(Exception):
    def __init__(self, status, message):
        self.status = status
        self.message = message


def _user(login):
    return {"login": login} if login else None


def _check_body(body):
    if len(body.get("body") or "") > MAX_BODY:
        raise Refusal(422, "Body is too long (maximum is 65536 characters)")


class Repository:
    def __init__(self):
        self.login = BOT  # whom the token belongs to
        self.can_write = {"issues", "statuses"}  # "issues" covers comments
        self.issues_enabled = True
        self.issues = []
        self.pulls = {}
        self.comments = []
        self.statuses = []
        self.events = []
        self.merge_bases = {}  # of the head, with each branch
        self.jobs = []
        self.permissions = {"maintainer": "write"}
        self._ids = itertools.count(1000)

    def add_issue(self, title, body="", login="someone", state="open", labels=(), **fields):
        number = next(self._ids)
        issue = {"number": number, "title": title, "body": body, "user": _user(login)}
        issue |= {"state": state, "labels": [{"name": name} for name in labels]}
        self.issues.append({**issue, "html_url": f"http://127.0.0.1/issues/{number}", **fields})
        return self.issues[-1]

    def add_comment(self, number, body, login):
        identifier = next(self._ids)
        comment = {"id": identifier, "issue": number, "body": body, "user": _user(login)}
        self.comments.append({**comment, "html_url": f"http://127.0.0.1/comments/{identifier}"})
        return self.comments[-1]

    def add_event(self, number, event, when, login="maintainer", **fields):
        entry = {"issue": number, "event": event, "created_at": when, "actor": _user(login)}
        self.events.append({**entry, **fields})

    def add_label(self, number, name, when, login="maintainer"):
        self.pulls[number]["labels"].append({"name": name})
        self.add_event(number, "labeled", when, login, label={"name": name})

    def handle(self, request, query, body):
        routes = {
            r"GET issues": self._list_issues,
            r"POST issues": self._create_issue,
            r"GET pulls": self._list_pulls,
            r"GET pulls/(\d+)": self._get_pull,
            r"GET issues/(\d+)/events": lambda number, **_: self._of(number, self.events),
            r"GET issues/(\d+)/comments": lambda number, **_: self._of(number, self.comments),
            r"POST issues/(\d+)/comments": self._create_comment,
            r"PATCH issues/comments/(\d+)": self._edit_comment,
            r"DELETE issues/comments/(\d+)": self._delete_comment,
            r"POST statuses/([0-9a-f]{40})": self._create_status,
            r"GET commits/([0-9a-f]{40})/statuses": self._list_statuses,
            r"GET compare/(.+)\.\.\.[0-9a-f]{40}": self._compare,
            r"GET actions/runs/\d+/attempts/\d+/jobs": lambda **_: {"jobs": self.jobs},
            r"GET collaborators/([^/]+)/permission": self._get_permission,
        }
        method, _, path = request.partition(" ")
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, request):
                if method != "GET" and path.split("/")[0] not in self.can_write:
                    raise Refusal(403, "Resource not accessible by integration")
                return route(*match.groups(), query=query, body=body)
        raise Refusal(404, "Not Found")

    def _of(self, number, items):
        return [item for item in items if item["issue"] == int(number)]

    def _list_issues(self, query, **_):
        """Newest first, pull requests included."""
        pulls = [{**pull, "pull_request": {}} for pull in self.pulls.values()]
        wanted = set(filter(None, query.get("labels", "").split(",")))
        return [
            issue
            for issue in reversed([*pulls, *self.issues])
            if query.get("state", "open") in ("all", issue["state"])
            and wanted <= {label["name"] for label in issue["labels"]}
            and query.get("creator") in (None, (issue["user"] or {}).get("login"))
        ]

    def _create_issue(self, body, **_):
        if not self.issues_enabled:
            raise Refusal(410, "Issues has been disabled in this repository.")
        _check_body(body)
        if not 0 < len(body["title"]) <= 256:
            raise Refusal(422, "Validation Failed")
        labels = body.get("labels", ())
        return self.add_issue(body["title"], body.get("body"), self.login, labels=labels)

    def _list_pulls(self, query, **_):
        return [
            pull
            for pull in self.pulls.values()
            if query.get("state", "open") in ("all", pull["state"])
            and query.get("head") in (None, pull["head"]["label"])
        ]

    def _get_pull(self, number, **_):
        if int(number) not in self.pulls:
            raise Refusal(404, "Not Found")
        return self.pulls[int(number)]

    def _create_comment(self, number, body, **_):
        _check_body(body)
        return self.add_comment(int(number), body["body"], self.login)

    def _comment(self, identifier):
        for comment in self.comments:
            if comment["id"] == int(identifier):
                return comment
        raise Refusal(404, "Not Found")

    def _edit_comment(self, identifier, body, **_):
        _check_body(body)
        self._comment(identifier)["body"] = body["body"]
        return self._comment(identifier)

    def _delete_comment(self, identifier, **_):
        self.comments.remove(self._comment(identifier))

    def _create_status(self, commit, body, **_):
        text = body.get("description", "") + body["context"]
        if (
            body["state"] not in ("error", "failure", "pending", "success")
            or len(body.get("description", "")) > 140
            or len(body["context"]) > 255
            or any(ord(character) > 0xFFFF for character in text)
        ):
            raise Refusal(422, "Validation Failed")
        self.statuses.append({"commit": commit, **body})
        return self.statuses[-1]

    def _list_statuses(self, commit, **_):
        return [status for status in reversed(self.statuses) if status["commit"] == commit]

    def _compare(self, branch, **_):
        if branch not in self.merge_bases:
            raise Refusal(404, "Not Found")
        return {"merge_base_commit": {"sha": self.merge_bases[branch]}}

    def _get_permission(self, login, **_):
        return {"permission": self.permissions.get(login, "read")}
