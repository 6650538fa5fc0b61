"""Action streams for the inspector's tests."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from edrid.audit import AgentAction, AgentActionOutcome, AgentActionPhase

T0 = datetime(2030, 1, 1, tzinfo=UTC)


class Clock:
    def __init__(self):
        self.now = T0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


class Trace:
    """Makes the events of one run. Each is a millisecond later than the last, unless it took `seconds`."""

    def __init__(self, agent="support", at=T0, **shared):
        self.id = uuid4()
        self.at = at
        self.shared = {"agent": agent, "root_action_id": self.id, **shared}

    def start(self, action_id=None, kind="agent.run", **fields):
        return self._event(action_id, kind, AgentActionPhase.START, 0.001, fields)

    def end(self, action_id=None, kind="agent.run", outcome="success", seconds=0.001, **fields):
        phase = AgentActionPhase.ERROR if outcome == "error" else AgentActionPhase.END
        fields = {"outcome": AgentActionOutcome(outcome), "duration": seconds, **fields}
        return self._event(action_id, kind, phase, seconds, fields)

    def step(self, kind="tool.execute", *, action_id=None, request=None, **fields):
        """The start and the end of one attempt of a child of the root."""
        action_id = action_id or uuid4()
        both = {key: fields[key] for key in ("name", "attempt", "parent_action_id", "model") if key in fields}
        return [self.start(action_id, kind, request=request, **both), self.end(action_id, kind, **fields)]

    def whole(self, steps=1, **end):
        return [self.start(), *(event for _ in range(steps) for event in self.step()), self.end(**end)]

    def _event(self, action_id, kind, phase, seconds, fields):
        self.at += timedelta(seconds=seconds)
        namespace, operation = kind.split(".", 1)
        parent = {"parent_action_id": self.id} if action_id else {}
        fields = {"timestamp": self.at, **self.shared, **parent, **fields}
        return AgentAction(action_id or self.id, namespace, operation, phase, **fields)


def feed(store, events):
    return [change for event in events for change in store.ingest(event)]


def publish(daemon, events):
    for event in events:
        daemon.router.publish(event)
