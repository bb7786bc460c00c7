"""Building a revision, or taking its build from the cache."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kernelwatch.caches import cache_folder, entry_lock, keep_newest
from kernelwatch.config import Config
from kernelwatch.files import write_atomically
from kernelwatch.revisions.builds.commands import Builder
from kernelwatch.revisions.builds.environment import BuildEnvironment
from kernelwatch.revisions.builds.products import Products, list_products, place_products
from kernelwatch.revisions.builds.recipe import Recipe, cache_key
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.revisions.interpreters import Interpreter, describe_python
from kernelwatch_reports.render.formatting import format_duration

_FINISHED = "products.json"  # written last
_FEWEST_KEPT = 2  # both sides of a comparison


@dataclass(frozen=True)
class Install:
    """A revision's build."""

    site: Path
    key: str
    environment: dict[str, str]


@dataclass(frozen=True)
class BuildCache:
    config: Config
    recipe: Recipe
    gpu: str | None
    say: Callable[[str], None]
    variables: Mapping[str, str] = field(default_factory=dict)  # the user's, for this side

    def install(self, checkout: Checkout, python: str, name: str) -> Install:
        """Builds the revision, which messages call `name`. Raises BuildFailed if it cannot."""
        interpreter = describe_python(python)
        project = hashlib.sha256(os.fsencode(self.config.path)).hexdigest()[:12]
        key = cache_key(self.config, self.recipe, checkout, interpreter, self.gpu, self.variables)
        entry = cache_folder("builds", project) / key
        site = checkout.root.with_suffix(".site")
        with entry_lock(entry):
            if _place_from_cache(entry, checkout, site):
                self.say(f"Using the cached build for {name}")
            else:
                products = self._build(entry, checkout, interpreter, name)
                place_products(products, entry, checkout, site)
            entry.touch()
        keep_newest(entry.parent, max(self.config.asv.build_cache_size, _FEWEST_KEPT))
        path = os.pathsep.join([str(entry / "env" / "bin"), *os.get_exec_path()])
        return Install(site, key, {"ASV_ENV_DIR": str(entry / "env"), "PATH": path})

    def _build(self, entry: Path, checkout: Checkout, python: Interpreter, name: str) -> Products:
        started, log, source = time.monotonic(), entry / "build.log", entry / "source"
        self.say(f"Building {name}; the log is {log}")
        shutil.rmtree(entry, ignore_errors=True)
        (entry / "wheels").mkdir(parents=True)
        shutil.copytree(checkout.root, source, symlinks=True)
        environment = BuildEnvironment(entry / "env", python, self.variables)
        environment.create()
        commit = checkout.parts[0].commit if checkout.parts else ""
        project = source / self.config.asv.repo_subdir
        builder = Builder(self.config, environment, project, entry / "wheels", log, commit, name)
        builder.follow(self.recipe)
        products = list_products(self.config, checkout, entry, source, environment)
        write_atomically(entry / _FINISHED, msgspec.json.encode(products))
        self.say(f"Built {name} in {format_duration(time.monotonic() - started)}")
        return products


def _place_from_cache(entry: Path, checkout: Checkout, site: Path) -> bool:
    try:
        products = msgspec.json.decode((entry / _FINISHED).read_bytes(), type=Products)
    except (OSError, ValueError):
        return False
    if not all((entry / name).exists() for name in (*products.for_checkout, *products.for_site)):
        return False
    place_products(products, entry, checkout, site)
    return True
