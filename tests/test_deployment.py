"""The wheel, the systemd unit and the Dockerfile agree with the product."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edrid.config import ServerConfig

ROOT = Path(__file__).parent.parent
EDRID = Path(sys.executable).with_name("edrid")
UNIT = (ROOT / "systemd/edrid.service").read_text()
DOCKERFILE = (ROOT / "Dockerfile").read_text()

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="needs systemd-analyze, from the package systemd"
)


def setting(name):
    return re.search(rf"^{name}=(.*)", UNIT, re.MULTILINE)[1]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [
        path for path in (ROOT / "edrid").rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    assert packed == {str(path.relative_to(ROOT)) for path in files}


@needs_systemd
def test_systemd_understands_every_line_of_the_unit(tmp_path):
    unit = tmp_path / "edrid.service"
    unit.write_text(UNIT.replace("/opt/edrid/.venv/bin/edrid", str(EDRID)))
    verified = run("systemd-analyze", "verify", unit)
    # A misspelt setting is only a warning.
    assert (verified.returncode, "edrid.service" in verified.stderr) == (0, False), verified.stderr


@needs_systemd
def test_the_sandbox_scores_two_or_better():
    scored = run(
        "systemd-analyze", "security", "--offline=true", "--threshold=20", ROOT / "systemd/edrid.service"
    )
    assert scored.returncode == 0, scored.stdout + scored.stderr


def test_systemd_leaves_the_daemon_and_its_children_time_to_drain():
    assert setting("KillMode") == "mixed"
    assert int(setting("TimeoutStopSec")) >= ServerConfig().shutdown_grace + 15


@pytest.mark.parametrize(
    "command",
    [shlex.split(setting("ExecStart")), json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])],
    ids=["unit", "image"],
)
def test_a_deployment_refuses_to_start_without_a_key(command, tmp_path):
    (tmp_path / "config.toml").write_text('[agents.a]\nmodel = "test"\n')
    arguments = ["config.toml" if word.endswith("/config.toml") else word for word in command[1:]]
    refused = run(EDRID, *arguments, cwd=tmp_path, timeout=120)
    assert refused.returncode == int(setting("RestartPreventExitStatus"))
    assert "EDRID_API_KEY" in refused.stderr


@pytest.mark.parametrize(("status", "healthy"), [(200, True), (503, False)])
async def test_the_images_health_check_follows_healthz_and_ignores_proxies(status, healthy):
    async def answer(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        code = status if request.startswith(b"GET /healthz ") else 404
        writer.write(b"HTTP/1.1 %d X\r\ncontent-length: 0\r\n\r\n" % code)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = str(server.sockets[0].getsockname()[1])
        check = json.loads(
            re.search(r"^HEALTHCHECK .*\n +CMD (.*)", DOCKERFILE, re.MULTILINE)[1].replace("8420", port)
        )
        environment = os.environ | {"http_proxy": f"http://127.0.0.1:{port}", "no_proxy": ""}
        checked = await asyncio.to_thread(run, sys.executable, *check[1:], env=environment)
    assert checked.returncode == (0 if healthy else 1)
