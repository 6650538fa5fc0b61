import os
import resource
import socket
from contextlib import ExitStack

from tests.support.daemon import wait_for


def test_the_daemon_accepts_again_after_it_ran_out_of_descriptors(keyless):
    pid = keyless.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 5, limits[1]))
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(socket.create_connection(("127.0.0.1", keyless.port)))
        wait_for(lambda: keyless.events("connections cannot be accepted"))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert keyless.client.get("/healthz").status_code == 200
