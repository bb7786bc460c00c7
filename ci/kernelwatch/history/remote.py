"""Reading and writing the files on a remote branch.

Only git's plumbing is used, with an index of our own: no working tree is involved.
"""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelwatch.errors import UserError
from kernelwatch.files import slug
from kernelwatch.formats.reading import MAX_FILE_BYTES
from kernelwatch.git import NO_PROMPT, GitError, Repository

_BYTES_A_BATCH = 32 * 1024 * 1024
_CONTINUES = "Continues"  # the trailer by which a squashed branch names its first commit
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "kernelwatch"), ("EMAIL", "kernelwatch@localhost"))
}


@dataclass(frozen=True)
class RemoteBranch:
    repository: Repository
    remote: str
    name: str
    depth: int | None = None  # the most commits that it may have

    def fetch(self) -> str | None:
        """The branch's tip, or None if there is no such branch yet."""
        git, ref = self.repository.git, f"refs/heads/{self.name}"
        # A ref for this one fetch, so that runs in the same clone do not contend for it.
        landing = f"refs/kernelwatch/{uuid.uuid4().hex}"
        try:
            listing = git("ls-remote", "--", self.remote, ref, env=NO_PROMPT).splitlines()
            tip = next((line.split()[0] for line in listing if line.split()[1] == ref), None)
            if tip is None or tip == git("for-each-ref", "--format=%(objectname)", self._kept_ref):
                return tip
            flags = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
            git("fetch", *flags, "--", self.remote, f"{ref}:{landing}", env=NO_PROMPT)
            self._keep(tip := git("rev-parse", landing))
            return tip
        except GitError as error:
            raise UserError(
                f"Cannot fetch the history's branch, {self.name}: {error.output}",
                'Check "history_remote", and that git can reach it.',
            ) from None
        finally:
            with suppress(GitError):
                git("update-ref", "-d", landing)

    def push(self, tip: str | None, changes: Mapping[str, Path | None]) -> str:
        """Gives a new commit that has these files, or lacks them. Raises GitError if refused."""
        git = self.repository.git
        added = {name: path for name, path in changes.items() if path}
        paths = b"".join(os.fsencode(path) + b"\n" for path in added.values())
        blobs = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        entries = [f"100644 {blob}\t{name}\n" for blob, name in zip(blobs, added, strict=True)]
        entries += [f"0 {'0' * len(tip)}\t{name}\n" for name in changes.keys() - added if tip]
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder) / "index")}
            git("read-tree", tip or "--empty", env=env)
            git("update-index", "--index-info", env=env, stdin="".join(entries).encode())
            tree = git("write-tree", "--missing-ok", env=env)
        subject = "Add results" if len(added) == len(changes) else "Remove results"
        is_full = tip and self.depth and self.has_commits(tip, self.depth)
        parent = ("-p", tip) if tip and not is_full else ()
        if tip and is_full:
            subject += f"\n\n{_CONTINUES}: {self.origins(tip)[0]}"
        commit = git("commit-tree", tree, *parent, "-m", subject, env=_IDENTITY)
        # A pre-push hook checks code, and there is none here.
        flags = ["--no-verify", "--no-follow-tags"]
        if is_full:  # like any other push, it is refused if someone else wrote first
            flags.append(f"--force-with-lease=refs/heads/{self.name}:{tip}")
        git("push", *flags, "--", self.remote, f"{commit}:refs/heads/{self.name}", env=NO_PROMPT)
        self._keep(commit)
        return commit

    def origins(self, tip: str) -> list[str]:
        """The branch's first commit, and then its latest squash if it has had one."""
        form = f"--format=%(trailers:key={_CONTINUES},valueonly)%H"
        return self.repository.git(
            "log", "--no-show-signature", "--max-parents=0", form, tip, "--"
        ).split()

    def has_commits(self, tip: str, count: int) -> bool:
        return int(self.repository.git("rev-list", "--count", f"--max-count={count}", tip)) == count

    def files(self, tip: str | None) -> dict[str, str]:
        """The id of each file's blob, by the file's name."""
        listing = self.repository.git("ls-tree", "-r", "-z", tip) if tip else ""
        entries = (entry.partition("\t") for entry in listing.split("\0"))
        return {name: facts[12:] for facts, _, name in entries if facts[6:12] == " blob "}

    def contents(self, blobs: Sequence[str]) -> Iterator[bytes | None]:
        """None for a blob that is too large to read."""
        batch: list[str | None] = []
        total = 0
        for blob, size in zip(blobs, self._sizes(blobs), strict=True):
            fits = size is not None and size <= MAX_FILE_BYTES
            batch.append(blob if fits else None)
            total += size if size and fits else 0
            if total > _BYTES_A_BATCH:
                yield from self._read(batch)
                batch, total = [], 0
        yield from self._read(batch)

    def earlier_blobs(self, tip: str, name: str) -> list[str]:
        """Each content that the file has had, newest first."""
        changes = self._log(tip, "--diff-filter=AM", "--", name)
        return [new for _, new, _ in changes]

    def deleted(self, tip: str, blobs: Collection[str]) -> set[str]:
        """Those of the blobs that a commit took off the branch."""
        # Walking a long branch is slow, and a blob that the clone lacks was never on it.
        known = {b for b, size in zip(blobs, self._sizes(blobs), strict=True) if size is not None}
        return known and known & {old for old, _, _ in self._log(tip, "--diff-filter=D", "--")}

    def blob_of(self, content: bytes) -> str:
        """The id that git gives this content."""
        return hashlib.new(self._hash_name, b"blob %d\0%b" % (len(content), content)).hexdigest()

    @cached_property
    def _hash_name(self) -> str:
        return self.repository.git("rev-parse", "--show-object-format")

    @cached_property
    def _kept_ref(self) -> str:
        if self.remote in self.repository.git("remote").split():
            return f"refs/remotes/{self.remote}/{self.name}"
        return f"refs/kernelwatch/{slug(self.remote[-64:])}/{self.name}"

    def _keep(self, commit: str) -> None:
        """Git tells a remote what it has by its refs. Without one, each fetch would get it all."""
        with suppress(GitError):  # another run in this clone is doing the same
            self.repository.git("update-ref", self._kept_ref, commit)

    def _sizes(self, blobs: Collection[str]) -> list[int | None]:
        asked = "".join(f"{blob}\n" for blob in blobs).encode()
        answers = self.repository.git("cat-file", "--batch-check", stdin=asked) if blobs else ""
        sizes = (answer.rpartition(" ")[2] for answer in answers.splitlines())
        return [int(size) if size.isdigit() else None for size in sizes]

    def _read(self, blobs: list[str | None]) -> Iterator[bytes | None]:
        asked = "".join(f"{blob}\n" for blob in blobs if blob).encode()
        output = os.fsencode(
            self.repository.git("cat-file", "--batch", stdin=asked) if asked else ""
        )
        end = -1
        for blob in blobs:
            if blob:
                begin = output.index(b"\n", end + 1) + 1
                end = begin + int(output[end + 1 : begin].split()[2])
            yield output[begin:end] if blob else None

    def _log(self, tip: str, *selection: str) -> Iterator[tuple[str, str, str]]:
        """The old blob, the new one and the name, of each change."""
        options = ("--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "--format=")
        for line in self.repository.git("log", "--root", *options, tip, *selection).splitlines():
            if line.startswith(":"):
                facts, _, name = line.partition("\t")
                yield facts.split()[2], facts.split()[3], name
