import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import scripted_model

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
for name in list(os.environ):
    if name.startswith(("EDRI", "OPENAI_", "ANTHROPIC_", "OTEL_")) or name == "STATE_DIRECTORY":
        del os.environ[name]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def llm():
    with scripted_model() as url:
        yield url


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as a failure")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
