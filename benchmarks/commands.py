"""How long client commands take from start to exit, against the example. The target is under 300 ms."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EDRID = str(Path(sys.executable).with_name("edrid"))
CONFIG = Path(__file__).parents[1] / "config" / "config.toml"
COMMANDS = (["--help"], ["runs"], ["approvals"], ["run", "support", "Where is A1?"])
ROUNDS = 15


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report(label: str, command: list[str], env: dict[str, str]) -> None:
    walls, cpus = [], []
    for _ in range(ROUNDS):
        wall, cpu = time.perf_counter(), children_cpu()
        subprocess.run(command, env=env, check=True, capture_output=True)
        walls.append(time.perf_counter() - wall)
        cpus.append(children_cpu() - cpu)
    wall, cpu = (statistics.median(each) * 1000 for each in (walls, cpus))
    print(f"{label:<18}{wall:4.0f} ms, {cpu:.0f} ms of CPU")


def main() -> None:
    with tempfile.TemporaryDirectory() as state:
        env = {**os.environ, "STATE_DIRECTORY": state, "MODEL": ""}
        serve = [EDRID, "serve", str(CONFIG), "--port=0"]
        with subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as daemon:
            try:
                assert daemon.stdout is not None
                serving = next(row for row in daemon.stdout if b"edrid is serving" in row)
                env["EDRID_URL"] = json.loads(serving)["address"]
                report("python alone", [sys.executable, "-c", ""], env)
                for arguments in COMMANDS:
                    report(f"edrid {arguments[0]}", [EDRID, *arguments], env)
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
