import signal

import pytest

from tests.cli.desk import serve


@pytest.fixture(scope="session")
def desk(tmp_path_factory, llm):
    with serve(tmp_path_factory.mktemp("desk"), llm) as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def interruptible():
    """A suite that was started in the background ignores SIGINT, and so would the commands that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
