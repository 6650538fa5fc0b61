from contextlib import ExitStack

import pytest

from tests.support.desk import Desk
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def new_database(request):
    """Makes the value of `server.database` for a new, empty database."""
    return request.getfixturevalue("postgres").new_database if request.param == "postgres" else lambda: ""


@pytest.fixture(scope="module")
def desk(tmp_path_factory, llm, new_database):
    """One daemon for a module's tests."""
    with Desk(tmp_path_factory.mktemp("desk"), llm, new_database()) as daemon:
        yield daemon


@pytest.fixture
def own_desk(tmp_path, llm, new_database):
    """Starts a daemon for one test, with these environment variables."""
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(Desk(tmp_path, llm, new_database(), TAKEOVER="2", **env))
