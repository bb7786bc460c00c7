"""What a build made, apart from the files that it merely copied out of the revision.

With these put into another revision's checkout, one build serves all revisions that have the same
native sources, and each still runs its own Python.
"""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.builds.environment import BuildEnvironment
from kernelwatch.revisions.builds.recipe import is_native
from kernelwatch.revisions.checkout import Checkout

_LEFTOVER_FOLDERS = (".git", ".eggs", "__pycache__")
_LEFTOVER_FILES = (".o", ".a", ".d", ".rlib", ".rmeta", ".whl")


class Products(Struct):
    """Files are named from the folder of the build."""

    for_checkout: dict[str, str]  # each with its place in a checkout
    for_site: list[str]  # top-level packages, modules and metadata
    is_shared: bool  # by all revisions with the same native sources


def list_products(
    config: Config, checkout: Checkout, entry: Path, source: Path, environment: BuildEnvironment
) -> Products:
    is_shared = bool(config.settings.native_sources)
    homes = [Path(config.asv.repo_subdir, folder) for folder in config.settings.source_dirs]
    places = {
        file: place
        for file in _files(source)
        if (place := file.relative_to(source)).as_posix() not in checkout.digests
        or not (is_shared or file.read_bytes() == (checkout.root / place).read_bytes())
    }
    made = [home for home in homes if not (checkout.root / home).exists()]
    imported = [f for f, place in places.items() if any(map(place.is_relative_to, made))]
    for_site = []
    for installed in environment.installed():
        files = list(_files(installed)) if installed.is_dir() else [installed]
        if home := next((h for h in homes if (checkout.root / h / installed.name).exists()), None):
            beside = {file: home / file.relative_to(installed.parent) for file in files}
            files = [file for file in files if not (checkout.root / beside[file]).exists()]
            places |= {file: beside[file] for file in files}
        imported += files
        if not (is_shared and home):
            for_site.append(installed.relative_to(entry).as_posix())
    if is_shared:
        _refuse_frozen_python(imported, checkout, config)
    for_checkout = {f.relative_to(entry).as_posix(): p.as_posix() for f, p in places.items()}
    return Products(for_checkout, for_site, is_shared)


def place_products(products: Products, entry: Path, checkout: Checkout, site: Path) -> None:
    """Copies them, so that the cache may drop the build while a run is using it."""
    site.mkdir()
    for name in products.for_site:
        copy = shutil.copytree if (entry / name).is_dir() else shutil.copy2
        copy(entry / name, site / Path(name).name)
    for name, place in products.for_checkout.items():
        if not (products.is_shared and place in checkout.digests):
            (checkout.root / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(entry / name, checkout.root / place)


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix not in _LEFTOVER_FILES:
            yield path
        elif path.is_dir() and not path.is_symlink() and path.name not in _LEFTOVER_FOLDERS:
            yield from _files(path)


def _refuse_frozen_python(files: list[Path], checkout: Checkout, config: Config) -> None:
    """A copy of the project's Python would come from the cache, and hide later changes."""
    originals = {d: n for n, d in checkout.digests.items() if not is_native(config, n)}
    for content in filter(None, (file.read_bytes() for file in files if file.suffix == ".py")):
        if original := originals.get(hashlib.sha256(content).hexdigest()):
            raise UserError(
                f'The build copies {original}, so "native_sources" would hide changes to it.',
                f'In {config.path}, add the folder that holds its package to "source_dirs", or add '
                'the file to "native_sources".',
            )
