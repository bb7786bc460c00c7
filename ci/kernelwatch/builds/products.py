"""What a build made, apart from the files that it merely copied out of the revision.

With these put into another revision's checkout, one build serves all revisions that have the same
native sources, and each still runs its own Python.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kernelwatch.builds.environment import BuildEnvironment
from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout, file_digests

_LEFTOVERS = frozenset({"build", "dist", ".eggs"})


class Products(Struct):
    """Files are named from the folder of the build."""

    for_checkout: dict[str, str]  # each with its place in a checkout
    for_site: list[str]  # top-level packages, modules and metadata
    is_shared: bool  # by all revisions with the same native sources


def list_products(
    config: Config, checkout: Checkout, entry: Path, source: Path, environment: BuildEnvironment
) -> Products:
    is_shared = bool(config.settings.native_sources)
    products = Products({}, [], is_shared)

    def add(file: Path, place: Path) -> None:
        products.for_checkout[file.relative_to(entry).as_posix()] = place.as_posix()

    for file in _files(source):
        place = file.relative_to(source)
        if place.as_posix() not in checkout.digests or not (
            is_shared or _same(file, checkout, place)
        ):
            add(file, place)
    homes = [Path(config.asv.repo_subdir, folder) for folder in config.settings.source_dirs]
    for installed in environment.installed():
        home = next((h for h in homes if (checkout.root / h / installed.name).exists()), None)
        if home and installed.is_dir():
            for file in _files(installed):
                place = home / file.relative_to(installed.parent)
                if not (checkout.root / place).exists():
                    add(file, place)
        if is_shared and home is None:
            _refuse_frozen_python(installed, checkout, config)
        if not (is_shared and home):
            products.for_site.append(installed.relative_to(entry).as_posix())
    return products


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
        if path.is_file() and path.suffix != ".o":
            yield path
        elif path.is_dir() and not path.is_symlink() and not _is_leftover(path):
            yield from _files(path)


def _is_leftover(folder: Path) -> bool:
    is_in_package = (folder.parent / "__init__.py").exists()
    return folder.name in (".git", "__pycache__") or (
        folder.name in _LEFTOVERS and not is_in_package
    )


def _same(file: Path, checkout: Checkout, place: Path) -> bool:
    return file.read_bytes() == (checkout.root / place).read_bytes()


def _refuse_frozen_python(installed: Path, checkout: Checkout, config: Config) -> None:
    """The project's Python would be taken from the cache, and changes to it would go unmeasured."""
    if installed.is_dir():
        digests = {n: d for n, d in file_digests(installed).items() if n.endswith(".py")}
        copied = {d for n, d in digests.items() if (installed / n).stat().st_size}
        is_copy = not copied.isdisjoint(checkout.digests.values())
    else:
        is_copy = installed.suffix == ".py" and any(
            Path(name).name == installed.name for name in checkout.digests
        )
    if is_copy:
        raise UserError(
            f"The build installs {installed.name}, which is in none of the source folders, so "
            '"native_sources" would hide changes to its Python.',
            f'Add the folder that holds it to "source_dirs" in {config.path}.',
        )
