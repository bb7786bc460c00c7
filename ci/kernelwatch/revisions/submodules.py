"""Finding a commit's submodules among those that the clone already has. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.git import GitError, Repository


@dataclass(frozen=True)
class Part:
    """The repository itself, or one of its submodules at any depth."""

    path: str  # from the root of the checkout
    git_dir: Path | None  # None for a submodule that was never initialised
    commit: str

    def git(self, root: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
        # A submodule's own work tree may be gone, so each call names the copy.
        folder = root / self.path
        where = (f"--git-dir={self.git_dir}", f"--work-tree={folder}")
        return Repository(folder).git(*where, *arguments, env=env)


def git_dir_of(repository: Repository) -> Path:
    return Path(repository.git("rev-parse", "--absolute-git-dir"))


def submodules_of(parent: Part, root: Path, repository: Repository) -> list[Part]:
    """`parent` has been checked out below `root`."""
    if not (root / parent.path / ".gitmodules").is_file():
        return []
    found = []
    for entry in parent.git(root, "ls-tree", "-rz", parent.commit).split("\0"):
        description, _, own_path = entry.partition("\t")
        if description.startswith("160000 "):
            path, commit = (Path(parent.path) / own_path).as_posix(), description.split()[2]
            places = _git_dirs(parent, root, own_path, repository.root / path)
            candidates = [Part(path, place, commit) for place in places]
            found.append(_holding_commit(candidates, root) or Part(path, None, commit))
    return found


def _git_dirs(parent: Part, root: Path, own_path: str, in_working_tree: Path) -> list[Path]:
    places = []
    with suppress(GitError):
        if (in_working_tree / ".git").exists():
            places.append(git_dir_of(Repository(in_working_tree)))
    # One that has since been moved or removed is still kept under its name.
    with suppress(GitError):
        listing = parent.git(root, "config", "-zf", ".gitmodules", "--get-regexp", r"\.path$")
        for key, _, value in (entry.partition("\n") for entry in listing.split("\0")):
            name = key.removeprefix("submodule.").removesuffix(".path")
            if value == own_path and ".." not in Path(name).parts:
                places.append(Path(f"{parent.git_dir}/modules/{name}"))
    return [place for place in places if place.is_dir()]


def _holding_commit(candidates: list[Part], root: Path) -> Part | None:
    for part in candidates:
        with suppress(GitError):
            part.git(root, "cat-file", "-e", f"{part.commit}^{{commit}}")
            return part
    if candidates:
        path, commit = candidates[0].path, candidates[0].commit
        raise UserError(
            f"This clone's submodule {path} lacks the commit {commit[:12]}.",
            f"Run `git -C {path} fetch origin {commit}`; in actions/checkout set `fetch-depth: 0`.",
        )
    return None
