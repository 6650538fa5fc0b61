import structlog
from structlog.testing import capture_logs

from edrid.daemon import logs


def test_in_tests_a_traceback_stays_plain_after_logs_were_captured(caplog):
    structlog.reset_defaults()
    with capture_logs():
        pass
    logs.configure_for_tests()
    try:
        raise ValueError("why")
    except ValueError:
        structlog.get_logger().exception("it failed")
    assert "were_captured\nValueError: why" in caplog.text
