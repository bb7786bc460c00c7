"""How the config says to build, and what makes two builds the same."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from kernelwatch.config import Config
from kernelwatch.errors import UserError
from kernelwatch.revisions.checkout import Checkout
from kernelwatch.revisions.interpreters import Interpreter

# Without isolation, so that an extension is compiled against the torch that it will run with.
PIP_BUILD = "python -m pip wheel -v --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
PIP_INSTALL = "in-dir={env_dir} python -m pip install --no-deps --no-index {wheel_file}"

NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs", ".f90")
INCLUDED_SUFFIXES = (
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".ipp", ".tpp"),
    *(".pxd", ".pxi", ".ptx", ".s", ".S"),
)
NATIVE_ENDINGS = (*NATIVE_SUFFIXES, *INCLUDED_SUFFIXES)
BUILD_FILES = (
    *("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "Cargo.toml", "Cargo.lock"),
    *("CMakeLists.txt", "CMakePresets.json", ".cmake", "Makefile", "makefile", ".mk", ".ninja"),
    *("meson.build", "meson.options", "meson_options.txt", "BUILD", ".bazel", ".bzl", ".sh"),
)
_COMPILER_VARIABLES = re.compile(
    r"CC|CXX|(C|CPP|CXX|LD|RUST)FLAGS|DEBUG|(CUDA|NVCC|CMAKE)(?!_VISIBLE|_DEVICE).*|TORCH_CUDA_.*"
)


@dataclass(frozen=True)
class Recipe:
    build: list[str]
    install: list[str] | None  # None: the wheel that was built, if there is one


def recipe_of(config: Config) -> Recipe | None:
    """How to build a revision, or None if it is imported straight from its checkout."""
    if config.settings.build is not None:
        return Recipe([PIP_BUILD], None) if config.settings.build == "pip" else None
    build, install = (_commands(c) for c in (config.asv.build_command, config.asv.install_command))
    if build is None:
        needs_wheel = re.search("{(wheel_file|build_cache_dir)}", " ".join(install or []))
        build = [PIP_BUILD] if needs_wheel else []
    return Recipe(build, install) if build or install else None


def cache_key(
    config: Config,
    recipe: Recipe,
    checkout: Checkout,
    python: Interpreter,
    gpu: str | None,
    own: Mapping[str, str],
) -> str:
    """The project's version number plays no part: it rarely changes from one commit to the next."""
    variables = {k: v for k, v in os.environ.items() if _COMPILER_VARIABLES.fullmatch(k)}
    compilers = (shutil.which(name) for name in ("cc", "c++", "nvcc"))
    ingredients = [
        _sources(config, recipe, checkout),
        recipe,
        checkout.commit if "{commit}" in repr(recipe) else None,
        config.asv.repo_subdir,
        config.settings.source_dirs,
        config.settings.native_sources,
        python.path,
        sorted(python.versions.items()),
        sorted({**variables, **own}.items()),
        [(path, Path(path).stat().st_mtime) for path in compilers if path],
        gpu,  # torch compiles for the GPU that it finds
    ]
    return hashlib.sha256(ascii(ingredients).encode()).hexdigest()[:24]


def is_native(config: Config, name: str) -> bool:
    """Whether `native_sources` covers this file, which is named from the repository's root."""
    project, file = PurePosixPath(config.asv.repo_subdir), PurePosixPath(name)
    patterns = (os.path.normpath(project / pattern) for pattern in config.settings.native_sources)
    # A `*` crosses folders here, so `**/` adds nothing but the need for one.
    return any(fnmatchcase(name, p.replace("**/", "*")) or file.is_relative_to(p) for p in patterns)


def _sources(config: Config, recipe: Recipe, checkout: Checkout) -> dict[str, str]:
    if not config.settings.native_sources:
        return checkout.digests
    native = {name: digest for name, digest in checkout.digests.items() if is_native(config, name)}
    if not native:
        raise UserError(
            f'"native_sources" in {config.path} matches no file of this revision.',
            'Give folders or globs from the project\'s root, such as ["csrc", "*.cu"].',
        )
    # A header or a build script that the setting forgot must not leave a change unmeasured.
    endings = (*NATIVE_ENDINGS, *BUILD_FILES)
    in_commands = set(re.findall(r"[\w.+-]+", " ".join([*recipe.build, *(recipe.install or [])])))
    return native | {
        name: digest
        for name, digest in checkout.digests.items()
        if name.endswith(endings)
        or name.rpartition("/")[2] in in_commands
        or _is_link_to_native(checkout, name, native)
    }


def _is_link_to_native(checkout: Checkout, name: str, native: dict[str, str]) -> bool:
    """Whether it is a link to a folder that holds anything that a compiler may read."""
    if not (link := checkout.root / name).is_dir():
        return False
    folder = os.path.relpath(link.resolve(), checkout.root.resolve())
    below = (other for other in checkout.digests if PurePosixPath(other).is_relative_to(folder))
    return any(other in native or other.endswith(NATIVE_ENDINGS) for other in below)


def _commands(setting: str | list[str] | None) -> list[str] | None:
    return [setting] if isinstance(setting, str) else setting
