import dataclasses
import json
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel, SecretBytes, SecretStr, TypeAdapter

from edrid.tools import ToolUsageError, digest, exact_json


class Colour(Enum):
    RED = "red"


class Login(BaseModel):
    password: SecretStr = Field(validation_alias="pw", serialization_alias="shown")


@dataclasses.dataclass
class Plain:
    key: SecretBytes
    sender: Annotated[str, Field(alias="from")]


@pydantic.dataclasses.dataclass
class Checked:
    key: SecretStr = Field(alias="Key")


class Aliased(BaseModel, extra="allow"):
    first: str = Field(validation_alias=AliasPath("names", 0))
    last: str = Field(validation_alias=AliasPath("names", 1))
    age: int = Field(validation_alias=AliasChoices("years", "y"))


class Hiding(BaseModel):
    left_out: str = Field(exclude=True)
    masked: Annotated[str, pydantic.PlainSerializer(lambda _: "***")]

    @pydantic.computed_field
    def computed(self) -> int:
        return 1


class Money:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text


class Encoded(BaseModel):
    data: pydantic.Base64Bytes
    text: pydantic.Base64Str
    document: pydantic.Json[list[int]]
    price: Annotated[Any, pydantic.PlainValidator(Money), pydantic.PlainSerializer(lambda money: money.text)]


class Binary(BaseModel, val_json_bytes="base64", ser_json_bytes="base64"):
    data: bytes


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (SecretStr, "hunter2"),
        (pydantic.Secret[int], 42),
        (list[Login], [{"pw": "hunter2"}]),
        (Plain, {"key": "hunter2", "from": "me"}),
        (Checked, {"Key": "hunter2"}),
        (RootModel[dict[int, SecretStr]], {"1": "hunter2"}),
        (Aliased, {"names": ["A", "B"], "years": 3, "more": 1}),
        (Hiding, {"left_out": "a", "masked": "b"}),
        (Encoded, {"data": "aGk=", "text": "aGk=", "document": "[1]", "price": "3 EUR"}),
        (Binary, {"data": "aGkh"}),
        (frozenset[str], ["a", "b", "c", "d"]),
        (dict[Colour, tuple[Decimal, bytes]], {"red": ["1.10", "é"]}),
        (tuple[datetime, timedelta, UUID], ["2030-01-02T03:04:05Z", "PT1S", str(UUID(int=1))]),
    ],
)
def test_exact_json_gives_back_what_was_sent(annotation, sent):
    value = TypeAdapter(annotation).validate_json(json.dumps(sent))
    assert exact_json({"value": value}) == {"value": sent}


def test_a_value_with_no_json_form_is_an_error():
    for value in (object(), b"\xff", iter([1])):
        with pytest.raises(ToolUsageError):
            exact_json({"value": value})


@settings(max_examples=30)
@given(st.text(), st.text())
def test_digests_are_equal_only_for_equal_secrets(one, other):
    digests = [digest({"login": Login(pw=text), "n": 1}) for text in (one, other)]
    assert (digests[0] == digests[1]) == (one == other)
    assert digests[0] == digest({"n": 1, "login": Login(pw=one)})
