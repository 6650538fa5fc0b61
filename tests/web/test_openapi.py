"""`/openapi.json` is valid, and true of the daemon that serves it."""

import asyncio
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from pydantic import BaseModel, Field

from edrid.router import Event, Manager, Response, api
from tests.support.protocols import CONFIG, served


class Address(BaseModel):
    city: str = Field(min_length=1)
    near: "Address | None" = None


class Parcel(Response):
    number: int
    address: Address | None = None


@api("/parcels/{number}", method="PUT")
class Send(Event[Parcel]):
    """Send a parcel."""

    number: int
    address: Address


@api("/parcels", method="GET", scope="inspect", resource="parcel-search")
class Search(Event[Parcel]):
    tags: list[str] = []
    paid: bool | None = None
    since: datetime | None = None


@api("/health", method="GET")
class Health(Event[Parcel]):
    """Its name is also that of `/healthz`."""


class Parcels(Manager):
    async def solve_req_health(self, event: Health):
        return Parcel(0)

    async def solve_req_send(self, event: Send):
        return Parcel(event.number, event.address)

    async def solve_req_search(self, event: Search):
        return Parcel(len(event.tags))


# These have rules that no schema can state, such as "one of these two" or "the last message is the user's".
MAY_REFUSE_VALID_DATA = (
    "run-start|runs|approvals|approval-decide|conversations|agent-inspector-(runs|run|action)"
    "|openai-chat-completion|mcp|ag-ui"
)
SETTINGS = """
seed = 1
generation = {{ max-examples = 12, no-shrink = true, database = "none" }}
headers = {{ Authorization = "{key}" }}

[parameters]
"path.agent" = "clerk"
"path.model" = "clerk"
"body.model" = "clerk"

[[operations]]
include-operation-id = "run-events"
parameters = {{ "path.id" = "{ended}" }}  # a paused run's stream stays open
checks.positive_data_acceptance.expected-statuses = ["200", "404", "422"]  # its conversation may get deleted

[[operations]]
include-operation-id-regex = "^({lenient})$"
checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404", "409", "422"]
"""


@pytest.fixture
async def daemon(tmp_path):
    async with served(tmp_path, f'{CONFIG}\n[managers.parcels]\nclass = "{__name__}:Parcels"') as daemon:
        yield daemon


async def test_the_document_is_valid_and_lists_every_protocol_and_the_applications_events(daemon):
    document = (await daemon.client.get("/openapi.json")).json()
    validate(document)
    paths = document["paths"]
    assert {
        "/v1/chat/completions",
        "/v1/models",
        "/mcp",
        "/v1/agents/{agent}/ag-ui",
        "/metrics",
    } < paths.keys()
    assert paths["/parcels/{number}"]["put"]["summary"] == "Send a parcel."
    assert paths["/parcels"]["get"]["security"] == [{"key": ["inspect"]}]
    assert paths["/healthz"]["get"]["security"] == []


def test_a_daemon_without_keys_does_not_claim_to_need_one(keyless):
    paths = keyless.client.get("/openapi.json").json()["paths"]
    assert {str(each["security"]) for path in paths.values() for each in path.values()} == {"[]"}


async def test_the_document_states_the_limits_of_headers_and_histories(daemon):
    paths = (await daemon.client.get("/openapi.json")).json()["paths"]

    def fields(path):
        return paths[path]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]

    header, _ = paths["/v1/agents/{agent}/runs"]["post"]["parameters"]
    assert (header["name"], header["schema"]["maxLength"]) == ("Idempotency-Key", 200)
    assert "idempotency_key" not in fields("/v1/agents/{agent}/runs")
    ag_ui = fields("/v1/agents/{agent}/ag-ui")
    assert (ag_ui["messages"]["minItems"], ag_ui["tools"]["anyOf"][0]["maxItems"]) == (1, 0)


async def test_a_file_is_taken_if_and_only_if_it_fits_the_document(daemon):
    document = (await daemon.client.get("/openapi.json")).json()
    validator = Draft202012Validator(document["components"]["schemas"]["Binary"])
    for fields in ({"data": "AA=="}, {"data": "AA"}, {"data": "????"}, {"data": "", "kind": "other"}):
        file = {"media_type": "image/png", **fields}
        reply = await daemon.client.post("/v1/agents/clerk/runs", json={"prompt": ["see", file]})
        assert (reply.status_code == 200) == validator.is_valid(file)


@pytest.mark.parametrize("query", ["paid=null", "since=0.5", "since="])
async def test_a_query_takes_only_what_the_document_says(daemon, query):
    assert (await daemon.client.get(f"/parcels?{query}")).status_code == 422


async def test_schemathesis_finds_no_server_error_and_no_mismatch(daemon, tmp_path):
    ended = await daemon.run("clerk", "lookup", conversation_id="c")
    await daemon.run("clerk", "refund")
    key = daemon.client.headers["Authorization"]
    settings = SETTINGS.format(key=key, lenient=MAY_REFUSE_VALID_DATA, ended=ended.id)
    (tmp_path / "schemathesis.toml").write_text(settings)
    command = [Path(sys.executable).with_name("st"), "run", f"{daemon.url}/openapi.json", "--no-color"]
    command += ["--checks=all", "--phases=coverage,fuzzing"]
    result = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
