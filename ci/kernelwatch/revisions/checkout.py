"""Copies of a commit, or of the working tree, in a scratch folder."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelwatch.git import Repository
from kernelwatch.revisions.links import target_of
from kernelwatch.revisions.submodules import Part, git_dir_of, submodules_of


@dataclass(frozen=True)
class Checkout:
    root: Path
    commit: str | None  # None for the working tree
    content_id: str  # equal only for equal contents
    parts: tuple[Part, ...] = ()  # the repository, then its submodules

    @cached_property
    def digests(self) -> dict[str, str]:
        """A hash of each file, by name. A build asks for them before it adds files of its own."""
        own = _file_digests(self.root)
        return {name: self._with_target(name, own) for name in own}

    def _with_target(self, name: str, own: dict[str, str]) -> str:
        """A link to a folder also changes whenever anything in that folder does."""
        path, root = self.root / name, target_of(self.root)
        if not (path.is_symlink() and path.is_dir() and target_of(path).is_relative_to(root)):
            return own[name]
        folder = target_of(path).relative_to(root)
        below = [item for item in own.items() if Path(item[0]).is_relative_to(folder)]
        return hashlib.sha256(ascii([own[name], below]).encode()).hexdigest()


def check_out(repository: Repository, commit: str | None, folder: Path) -> Checkout:
    folder.mkdir(parents=True)
    if commit is None:
        parts = tuple(_copy_working_tree(repository, folder, Path()))
        content_id = str(digest_of(folder))
    else:
        parts = tuple(_write_commit(Part(".", git_dir_of(repository), commit), folder, repository))
        content_id = repository.git("rev-parse", f"{commit}^{{tree}}")
    for part in filter(lambda part: part.git_dir, parts):
        _add_repository(part, folder)
    return Checkout(folder, commit, content_id, parts)


def changed_paths(base: Checkout, head: Checkout) -> list[str]:
    return sorted({name for name, _ in base.digests.items() ^ head.digests.items()})


def digest_of(path: Path) -> str | None:
    """A hash of a file or a folder, or None if the path is neither."""
    if path.is_dir():
        return hashlib.sha256(ascii(_file_digests(path)).encode()).hexdigest()
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _file_digests(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(_content(path)).hexdigest()
        for path in sorted(folder.rglob("*"))
        if path.is_file() or path.is_symlink()
        if {"__pycache__", ".git"}.isdisjoint(path.relative_to(folder).parts)
    }


def _content(path: Path) -> bytes:
    """A link to a folder, or to nothing, counts as a file that holds the link's text."""
    return path.read_bytes() if path.is_file() else b"link to " + bytes(path.readlink())


def _write_commit(part: Part, root: Path, repository: Repository) -> Iterator[Part]:
    yield part
    if part.git_dir is None:
        return
    # An index of our own leaves the user's alone, and unlike `git archive` skips no file.
    index = {"GIT_INDEX_FILE": str(root.with_name(f"{root.name}.index"))}
    whole: tuple[str, ...] = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    whole += ("-c", "core.fsmonitor=")  # or git would start a watcher for the copy
    part.git(root, *whole, "read-tree", "--no-recurse-submodules", part.commit, env=index)
    part.git(root, *whole, "checkout-index", "--all", env=index)
    for submodule in submodules_of(part, root, repository):
        yield from _write_commit(submodule, root, repository)


def _add_repository(part: Part, root: Path) -> None:
    """Builds and benchmarks ask git for their commit.

    It reads the user's objects, but has no remote and refs of its own, so no command in it changes
    the user's repository. `git clone --shared` would miss commits of a shallow clone.
    """
    own, folder = Repository(root / part.path), root / part.path / ".git"
    hashing = part.git(root, "rev-parse", "--show-object-format")
    plain = {"GIT_DEFAULT_REF_FORMAT": "files"}
    own.git("init", "--quiet", "--template=", f"--object-format={hashing}", env=plain)
    paths = part.git(root, "rev-parse", "--git-path", "objects", "--git-path", "shallow")
    objects, shallow = (own.root / path for path in paths.splitlines())
    (folder / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    if shallow.is_file():
        shutil.copy(shallow, folder)
    refs = part.git(root, "for-each-ref", "--format=%(objectname) %(refname)%0a")
    (folder / "packed-refs").write_bytes(os.fsencode(refs.replace("\n\n", "\n")))
    (folder / "HEAD").write_text(f"{part.commit}\n")
    own.git("-c", "core.fsmonitor=", "read-tree", "--no-recurse-submodules", "HEAD")


def _copy_working_tree(repository: Repository, root: Path, path: Path) -> Iterator[Part]:
    """Copies tracked and untracked files, so that edits made during the run change nothing."""
    if head := repository.find_commit("HEAD"):
        yield Part(path.as_posix(), git_dir_of(repository), head)
    for name in repository.working_files():
        original, copy = repository.root / name, root / path / name
        if original.parent.resolve() != original.parent:
            continue  # git still lists it, but a link has replaced its folder
        if original.is_file() or original.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(original, copy, follow_symlinks=False)
        # Git ends the name of a repository that is merely lying there with a slash.
        elif original.is_dir() and not name.endswith("/"):
            copy.mkdir(parents=True, exist_ok=True)
            if (original / ".git").exists():
                yield from _copy_working_tree(Repository(original), root, path / name)
            elif not any(original.iterdir()):
                yield Part((path / name).as_posix(), None, "")
