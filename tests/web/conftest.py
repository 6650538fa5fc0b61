import pytest

from tests.support.daemon import Daemon, write_project

APP = """
from datetime import datetime
from pydantic import BaseModel
from edrid import errors
from edrid.router import Event, Manager, Response, api

class Address(BaseModel):
    city: str
    floor: int = 0

class Echoed(Response):
    fields: dict
    caller: str
    address: Address | None = None

@api("/orders/{number}")
class Place(Event[Echoed]):
    number: int
    address: Address
    note: str = ""

@api("/orders/{number}", method="GET", resource="order")
class Find(Event[Echoed]):
    number: str
    tags: list[str] = []
    paid: bool = False
    since: datetime | None = None

@api("/orders/latest", method="GET", scope="inspect")
class Latest(Event[Echoed]):
    pass

@api("/refuse/{error}")
class Refuse(Event[Echoed]):
    error: str

@api("/shout")
class Shout(Event[Echoed]):
    topic: str
    times: int = 1
    size: int = 0

@api("/shouted")
class Shouted(Event[None]):
    topic: str
    number: int
    padding: str

class Internal(Event[Echoed]):
    pass

class Orders(Manager):
    def solve_req_place(self, event: Place):
        return Echoed({"number": event.number, "note": event.note}, event._caller.name, event.address)

    async def solve_req_find(self, event: Find):
        fields = {name: getattr(event, name) for name in ("number", "tags", "paid", "since")}
        return Echoed(fields, event._caller.name)

    async def solve_req_latest(self, event: Latest):
        return Echoed({}, "latest")

    async def solve_req_refuse(self, event: Refuse):
        raise getattr(errors, event.error)("As asked.")

    async def solve_req_shout(self, event: Shout):
        for number in range(event.times):
            self.router.publish(Shouted(event.topic, number, "x" * event.size))
        return Echoed({}, "")

    async def solve_req_internal(self, event: Internal): ...
"""
CONFIG = """
[server]
max_body_bytes = 100000
[agents]
public = { model = "test", description = "For all." }
limited = { model = "test" }
hidden = { model = "test", expose = false }
[managers.orders]
class = "app:Orders"
"""
KEYS = """
[auth.keys]
root = { key = "root-key", scopes = ["admin"] }
shop = { key = "shop-key", agents = ["public", "hidden"] }
viewer = { key = "viewer-key", scopes = ["inspect"] }
"""


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with Daemon(write_project(tmp_path_factory.mktemp("keyless"), CONFIG, app=APP)) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """Its client sends no key unless told."""
    config = write_project(tmp_path_factory.mktemp("keyed"), CONFIG + KEYS, app=APP)
    with Daemon(config, env={"EDRI_PYDANTIC_AI_AUDIT": "metadata"}) as daemon:
        yield daemon
