"""Helion's private names."""

import ast
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import Any

TUNER_CACHE = "helion.autotuner.local_cache"


def manage_searches(
    module: Any,
    record: Callable[[str, list[Any]], Path],
    alone: Callable[[], AbstractContextManager[None]],
    may_search: Callable[[], bool],
) -> None:
    """A search runs `alone`, and `record` names its result's file, from a text and some values.

    Where it may not run, the default config stands in, and is not stored.
    """
    local = module.LocalAutotuneCache
    own_path, search = local._get_local_cache_path, module.AutotuneCacheBase.autotune

    def path(cache: Any) -> Any:
        if "_kernelwatch_path" not in vars(cache):
            cache._kernelwatch_path = own = own_path(cache)
            with suppress(Exception):  # the default config may be unfit; `own` is the revision's
                code, values = generated_code(cache.kernel)
                cache._kernelwatch_path = record(f"{own.name} {code}", values)
        return cache._kernelwatch_path

    @wraps(search)
    def search_alone(cache: Any, *args: Any, **kwargs: Any) -> Any:
        is_known = (
            isinstance(cache, local) and not kwargs.get("skip_cache") and path(cache).exists()
        )
        if not (is_known or may_search()) and isinstance(cache, local):
            return cache.kernel.config_spec.default_config()
        with nullcontext() if is_known else alone():
            return search(cache, *args, **kwargs)

    local._get_local_cache_path, module.AutotuneCacheBase.autotune = path, search_alone


def wrap_search(module: Any, wrap: Callable[[Any], Any]) -> None:
    module.AutotuneCacheBase.autotune = wrap(module.AutotuneCacheBase.autotune)


def generated_code(bound: Any) -> tuple[str, list[Any]]:
    """For the default config, without comments, and the globals that it reads when it runs.

    Helion's own key has the kernel's text, but nothing that the kernel calls or names.
    """
    tree = ast.parse(bound.to_triton_code(bound.config_spec.default_config()))
    imports = (name for node in tree.body if isinstance(node, ast.Import) for name in node.names)
    modules = {i.asname: sys.modules[i.name] for i in imports if (i.asname or "").startswith("_")}
    values = [
        getattr(modules[node.value.id], node.attr)
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id in modules
    ]
    return ast.dump(tree), values
