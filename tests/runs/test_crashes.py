import os
import random
import signal
import time
from itertools import cycle, islice

from tests.support.crashes import Load
from tests.support.daemon import wait_for
from tests.support.desk import Desk, started_together
from tests.support.postgres import Postgres

KILLS = int(os.environ.get("KILLS", 10))
CLUSTER_FAULTS = int(os.environ.get("CLUSTER_FAULTS", 3))
ROLLS = int(os.environ.get("ROLLS", 1))
TOOK_OVER = "took over the runs of a daemon that stopped answering"


def test_killing_the_daemon_under_load_loses_no_run_and_repeats_no_effect(tmp_path, llm):
    chance = random.Random(1)
    with Desk(tmp_path, llm) as desk, Load([desk], seed=1) as load:
        for _ in range(KILLS):
            time.sleep(chance.uniform(0.1, 1.2))
            desk.crash_and_restart()
        totals = load.check()
    print(dict(totals))
    assert totals["succeeded"] > 0


def three_nodes(folder, llm, database, **env):
    return started_together(
        *(Desk(folder, llm, database, NODE=name, MAX_RUNNING="3", **env) for name in "abc")
    )


def test_kills_freezes_and_database_crashes_lose_no_run_of_three_nodes_and_repeat_no_effect(tmp_path, llm):
    chance = random.Random(1)
    with (
        Postgres() as server,
        three_nodes(tmp_path, llm, server.new_database(), TAKEOVER="2") as nodes,
        Load(nodes, seed=1, clients=6) as load,
    ):
        for fault in islice(cycle(["kill", "freeze", "database"]), CLUSTER_FAULTS):
            time.sleep(chance.uniform(0.5, 2))
            node = chance.choice(nodes)
            if fault == "kill":
                node.crash_and_restart()
            elif fault == "freeze":
                node.process.send_signal(signal.SIGSTOP)
                time.sleep(chance.uniform(1.5, 5))
                node.process.send_signal(signal.SIGCONT)
            else:
                server.crash()
                time.sleep(chance.uniform(0, 3))
                server.start()
        for node in nodes:
            wait_for(lambda node=node: node.client.get("/readyz").status_code == 200)
        totals = load.check()
        for node in nodes:
            assert node.process.poll() is None
            assert node.events("a run could not be executed") + node.events("housekeeping failed") == []
            totals["taken_over"] += sum(line["count"] for line in node.events(TOOK_OVER))
    print(dict(totals))
    assert totals["succeeded"] > 0


def test_a_rolling_restart_under_load_fails_no_run_and_leaves_no_call_in_doubt(tmp_path, llm, postgres):
    with (
        three_nodes(tmp_path, llm, postgres.new_database(), GRACE="25") as nodes,
        Load(nodes, seed=2) as load,
    ):
        for node in nodes * ROLLS:
            enough = len(load.acknowledged) + 10
            wait_for(lambda enough=enough: len(load.acknowledged) > enough)
            assert node.stop() == 0
            node.start()
        totals = load.check()
        assert [node.events(TOOK_OVER) for node in nodes] == [[]] * 3
    print(dict(totals))
    assert (totals["succeeded"], totals["in_doubt"]) == (totals["runs"], 0)
