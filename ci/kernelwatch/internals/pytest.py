"""pytest's private names: `pytest.main` cannot pause between collecting tests and running them."""

import ast
from collections.abc import Callable, Sequence

import _pytest.config
import pytest
from _pytest.assertion import rewrite
from _pytest.config import ConftestImportFailure, _prepareconfig

from kernelwatch.internals import replacing


def configure(arguments: list[str], plugins: Sequence[object]) -> pytest.Config:
    """Reads the settings and the first conftest files. Options may still be changed."""
    try:
        # Where no bytecode may be written, every worker would spend most of its life rewriting
        # the assertions of installed plugins. Those of tests and conftest files still are.
        with replacing(_pytest.config, "_iter_rewritable_modules", lambda files: ()):
            return _prepareconfig(arguments, [*plugins])
    except ConftestImportFailure as failure:
        raise (failure.__cause__ or failure) from None
    except pytest.UsageError as error:  # its first line is the command's usage
        said = str(error).rpartition("error: ")[2]
        raise pytest.UsageError(f"pytest refuses its options: {said}") from None


def start_session(config: pytest.Config) -> pytest.Session:
    session = pytest.Session.from_config(config)
    session.exitstatus = pytest.ExitCode.OK
    config._do_configure()
    config.hook.pytest_sessionstart(session=session)
    return session


def end_session(session: pytest.Session) -> None:
    session.config.hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)
    session.config._ensure_unconfigure()


def rewrite_tests_with(edit: Callable[[ast.Module], None]) -> None:
    """In place of pytest's own rewriting of assertions. Nothing is read from its cache, or kept."""
    vars(rewrite).update(
        rewrite_asserts=lambda module, *_: edit(module),
        _read_pyc=lambda *_: None,
        _write_pyc=lambda *_: False,
    )
