"""Load that goes on while daemons are killed, and the check that nothing was lost or repeated."""

import json
import random
import threading
from collections import Counter
from contextlib import suppress

import httpx2

from tests.support.daemon import wait_for
from tests.support.desk import call, key, together


class Load:
    """Clients that start runs, and one that answers approvals, on whichever of `desks` is up."""

    def __init__(self, desks, seed, clients=4):
        self.desks = desks
        self.acknowledged = {}
        """The names of each run's effects, by its id."""
        self.refused = Counter()
        """Answers that say that a request failed, other than 503, by their status."""
        self._stopping = threading.Event()
        self._settled = threading.Event()
        self._clients = [
            threading.Thread(target=self._start_runs, args=(random.Random(f"{seed}/{n}"), n))
            for n in range(clients)
        ]
        self._approver = threading.Thread(target=self._approve, args=(random.Random(seed),))

    def __enter__(self):
        for thread in (*self._clients, self._approver):
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._settled.set()
        for thread in (*self._clients, self._approver):
            thread.join()

    def _request(self, chance, method, path, **options):
        with suppress(httpx2.TransportError):
            response = httpx2.request(
                method,
                chance.choice(self.desks).url + path,
                timeout=5,
                trust_env=False,
                verify=False,
                **options,
            )
            if response.status_code < 500:
                return response
            if response.status_code != 503:
                self.refused[response.status_code] += 1
        self._stopping.wait(0.05)
        return None

    def _start_runs(self, chance, client):
        for number in range(10**6):
            names = [f"{client}.{number}.{n}" for n in range(3)]
            first, second = (call("do", name=name, seconds=chance.random() / 10) for name in names[:2])
            third = call(chance.choice(["do", "do", "native"]), name=names[2])
            body = {
                "prompt": f"{together(first, second)}\n{third}\nsleep {chance.random() / 30}",
                "conversation_id": f"{client}.{number // 2}",
                "mode": "background",
            }
            headers = key("root") | {"Idempotency-Key": names[0]}
            while not (
                response := self._request(chance, "POST", "/v1/agents/desk/runs", json=body, headers=headers)
            ):
                pass
            self.acknowledged[response.json()["id"]] = names
            if self._stopping.wait(chance.random() / 2):
                return

    def _approve(self, chance):
        while not self._settled.wait(0.05):
            response = self._request(chance, "GET", "/v1/approvals", headers=key("root"))
            for approval in response.json()["approvals"] if response else ():
                body = {"approved": approval["kind"] == "confirm" or chance.random() < 0.5}
                self._request(
                    chance, "POST", f"/v1/approvals/{approval['id']}", json=body, headers=key("root")
                )

    def _all_runs(self, desk):
        page = desk.get("/v1/runs", limit=1000)
        ids = {run["id"] for run in page["runs"]}
        while page["next"]:
            page = desk.get("/v1/runs", limit=1000, cursor=page["next"])
            ids |= {run["id"] for run in page["runs"]}
        return ids

    def check(self):
        """Wait for every acknowledged run to end, and compare its effects with its decisions."""
        self._stopping.set()
        for thread in self._clients:
            thread.join()
        desk = self.desks[0]
        runs = [desk.until(run_id, "succeeded", "failed") for run_id in self.acknowledged]
        lines = (
            line for folder in {each.folder for each in self.desks} for line in (folder / "effects").open()
        )
        effects = Counter(json.loads(line)["name"] for line in lines)
        assert not self.refused
        assert self._all_runs(desk) == self.acknowledged.keys()  # no retry of a request started a second run
        totals = Counter(runs=len(runs))
        for run in runs:
            assert run["status"] == "succeeded" or run["error"]["kind"] == "crash-loop", run
            totals[run["status"]] += 1
            for name in self.acknowledged[run["id"]]:
                doubts = [
                    each
                    for each in run["decisions"]
                    if each["kind"] == "recovery" and each["args"]["name"] == name
                ]
                yeses = sum(each["status"] == "approved" for each in doubts)
                assert effects[name] <= 1 + yeses, (name, run)
                assert effects[name] or yeses < len(doubts) or run["status"] == "failed", (name, run)
                totals.update(in_doubt=len(doubts), repeated_with_a_yes=max(effects[name] - 1, 0))
        wait_for(
            lambda: (
                not any(desk.get("/v1/runs", status=each)["runs"] for each in ("queued", "running", "paused"))
            )
        )
        return totals
