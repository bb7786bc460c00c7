"""Finding the repository to measure, where asv's `repo` is an address.

Many projects put their own address there, and then the clone that holds the config is the one to
measure. Others keep their benchmarks in a repository apart, and the project must be fetched.
"""

from __future__ import annotations

import hashlib
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from kernelwatch.caches import cache_folder
from kernelwatch.config.settings import AsvSettings, Settings
from kernelwatch.console import warn
from kernelwatch.errors import UserError
from kernelwatch.files import slug
from kernelwatch.git import NO_PROMPT, GitError, Repository


@dataclass(frozen=True)
class Fetched(Repository):
    """A clone in the cache. It has no branches of its own, so a name always means origin's."""

    def resolve(self, ref: str) -> str:
        if commit := self.find_commit(ref):
            return commit
        # A clone gets branches and tags, but not a pull request's commits.
        name, suffix = re.findall(r"([^~^]*)(.*)", ref)[0]
        landing = f"refs/kernelwatch/{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        with suppress(GitError), _lock(self.root):
            self.git("fetch", "--quiet", "--", "origin", f"+{name}:{landing}", env=NO_PROMPT)
            if commit := self.find_commit(landing + suffix):
                return commit
        raise UserError(
            f'The repository that "repo" names has no commit, branch or tag {ref!r}.',
            "Name a revision of the project, not of the repository that holds the benchmarks.",
        )


def project_repository(folder: Path, asv: AsvSettings, settings: Settings) -> Repository:
    """`folder` holds the config."""
    named = folder / asv.repo
    if named.is_dir() and not (named / "objects" / "pack").is_dir():  # a bare one must be cloned
        return Repository.containing(named)
    try:
        home = Repository.containing(folder)
    except UserError:
        home = None
    if home and (_has_remote(home, asv.repo) or _tracks_the_code(home, folder, asv, settings)):
        return home
    address = str(named.resolve()) if named.is_dir() else asv.repo
    fetched = _fetch(address, folder / asv.project)
    return home if home and _share_history(home, fetched) else fetched


def _has_remote(repository: Repository, address: str) -> bool:
    remotes = [repository.git("remote", "get-url", n) for n in repository.git("remote").split()]
    return _place(address) in map(_place, remotes)


def _place(address: str) -> str:
    """What the https and ssh addresses of one repository have in common."""
    bare = re.sub(r"^(\w[\w+]*://)?([^/@]*@)?|(\.git)?/*$", "", address.lower())
    return re.sub(r":(\d+/)?", "/", bare)


def _tracks_the_code(home: Repository, folder: Path, asv: AsvSettings, settings: Settings) -> bool:
    """A fork has other remotes, and this recognises it without a network."""
    name = asv.project.replace("-", "_")
    packages = [
        home.root / asv.repo_subdir / source / spelling
        for source in settings.source_dirs
        for spelling in {name, name.lower()}
    ]
    benchmarks = (folder / asv.benchmark_dir).resolve()
    files = [
        str(file)
        for package in packages
        for file in (package / "__init__.py", package.with_name(f"{package.name}.py"))
        if package.resolve() != benchmarks and file.resolve().is_relative_to(home.root)
    ]
    return bool(files and home.git("--literal-pathspecs", "ls-files", "--", *files))


def _share_history(home: Repository, fetched: Repository) -> bool:
    if home.find_commit("HEAD") is None:
        return False
    return any(map(fetched.find_commit, home.git("rev-list", "--max-parents=0", "HEAD").split()))


def _fetch(address: str, asv_mirror: Path) -> Fetched:
    digest = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:12]
    clones = cache_folder("repositories")
    clone = Fetched(clones / f"{slug(_place(address).rpartition('/')[2])}-{digest}")
    with _lock(clone.root):
        is_new = not clone.root.exists()
        try:
            if is_new:
                _clone(address, clone.root, asv_mirror)
            else:
                clone.git("fetch", "--quiet", "--prune", "--tags", "--force", env=NO_PROMPT)
        except GitError as error:
            # The address may hold a token, which git's own words leave out.
            cause = f'Cannot fetch the repository that "repo" names: {error.output}'
            if is_new:
                remedy = 'Set "repo" to the path of a clone, or to "." if this is the project.'
                raise UserError(cause, remedy) from None
            warn(UserError(cause, "The commits that were fetched earlier are used."))
        if branch := clone.default_branch():
            clone.git("checkout", "--quiet", "--force", "--detach", f"origin/{branch}", "--")
            with suppress(GitError):  # a checkout reports each submodule that it lacks
                clone.git("submodule", "update", "--init", "--recursive", env=NO_PROMPT)
    return clone


def _clone(address: str, folder: Path, asv_mirror: Path) -> None:
    """It gets its name only when it is whole, so that a killed run leaves no broken clone."""
    partial = Repository(folder.with_name(f"{folder.name}.partial"))
    shutil.rmtree(partial.root, ignore_errors=True)
    borrowing = ("--reference-if-able", str(asv_mirror), "--dissociate")
    options = ("--quiet", "--no-checkout", "--origin=origin", *borrowing * asv_mirror.is_dir())
    Repository(folder.parent).git(
        "clone", *options, "--", address, str(partial.root), env=NO_PROMPT
    )
    if head := partial.find_commit("HEAD"):
        branch = partial.git("symbolic-ref", "HEAD")
        partial.git("update-ref", "--no-deref", "HEAD", head)
        partial.git("update-ref", "-d", branch)
    partial.root.rename(folder)


def _lock(clone: Path) -> FileLock:
    return FileLock(clone.with_name(f"{clone.name}.lock"))
