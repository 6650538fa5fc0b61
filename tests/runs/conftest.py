from contextlib import ExitStack

import pytest

from tests.support.desk import Desk


@pytest.fixture(scope="module")
def new_database():
    """Makes the value of `server.database` for a new, empty database."""
    return lambda: ""


@pytest.fixture(scope="module")
def desk(tmp_path_factory, llm, new_database):
    """One daemon for a module's tests."""
    with Desk(tmp_path_factory.mktemp("desk"), llm, new_database()) as daemon:
        yield daemon


@pytest.fixture
def own_desk(tmp_path, llm, new_database):
    """Starts a daemon for one test, with these environment variables."""
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(Desk(tmp_path, llm, new_database(), **env))
