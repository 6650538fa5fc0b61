import os
import random
import time

from tests.support.crashes import Load
from tests.support.desk import Desk

KILLS = int(os.environ.get("KILLS", 10))


def test_killing_the_daemon_under_load_loses_no_run_and_repeats_no_effect(tmp_path, llm):
    chance = random.Random(1)
    with Desk(tmp_path, llm) as desk, Load([desk], seed=1) as load:
        for _ in range(KILLS):
            time.sleep(chance.uniform(0.1, 1.2))
            desk.crash_and_restart()
        totals = load.check()
    print(dict(totals))
    assert totals["succeeded"] > 0
