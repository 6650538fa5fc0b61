"""Writes tests/runs/samples/version-N.sql: real state of the current schema, for later versions to open."""

import sqlite3
import tempfile
from pathlib import Path

from edrid.runs.store.schema import MIGRATIONS
from tests.support.daemon import ROOT, scripted_model
from tests.support.desk import Desk, call, together

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, scripted_model() as llm:
        with Desk(Path(folder), llm, APPROVAL_TIMEOUT="1000000000") as desk:
            desk.run(
                "desk",
                call("do", name="finished"),
                conversation_id="finished",
                headers={"Idempotency-Key": "k"},
            )
            desk.run("desk", call("odd", kind="raise"), conversation_id="failed")
            desk.run(
                "desk",
                together(call("do", name="free"), call("native", name="paused")),
                conversation_id="paused",
            )
            desk.begin("desk", call("hold", name="in-doubt"), conversation_id="in-doubt")
            desk.reached("in-doubt")
        dump = "\n".join(sqlite3.connect(Path(folder, "state/edrid.db")).iterdump())
    (ROOT / f"tests/runs/samples/version-{len(MIGRATIONS)}.sql").write_text(dump + "\n")
