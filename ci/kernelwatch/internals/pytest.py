"""pytest's private names: `pytest.main` cannot pause between collecting tests and running them."""

from collections.abc import Sequence

import pytest
from _pytest.config import ConftestImportFailure, _prepareconfig


def configure(arguments: list[str], plugins: Sequence[object]) -> pytest.Config:
    """Reads the settings and the first conftest files. Options may still be changed."""
    try:
        return _prepareconfig(arguments, [*plugins])
    except ConftestImportFailure as failure:
        raise (failure.__cause__ or failure) from None


def start_session(config: pytest.Config) -> pytest.Session:
    session = pytest.Session.from_config(config)
    session.exitstatus = pytest.ExitCode.OK
    config._do_configure()
    config.hook.pytest_sessionstart(session=session)
    return session


def end_session(session: pytest.Session) -> None:
    session.config.hook.pytest_sessionfinish(session=session, exitstatus=session.exitstatus)
    session.config._ensure_unconfigure()
