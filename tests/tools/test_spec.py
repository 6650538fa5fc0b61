import subprocess
import sys
from datetime import date
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from edrid import tools
from edrid.errors import EdridError
from edrid.tools import Executor, Registry, RunLimits, ToolArgsInvalid, ToolContext, ToolUsageError, tool


def refund(order: str, amount: float = 5):
    """Refund an order."""


def test_name_description_and_schema_come_from_the_function():
    spec = tool(refund)
    assert (spec.name, spec.description) == ("refund", "Refund an order.")
    assert spec.json_schema == {
        "type": "object",
        "properties": {"order": {"type": "string"}, "amount": {"type": "number", "default": 5}},
        "required": ["order"],
        "additionalProperties": False,
    }
    assert tool(name="pay_back")(refund).name == "pay_back"


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    order: Its id.",
        "Parameters\n----------\norder : str\n    Its id.",
        ":param order: Its id.",
    ],
)
def test_parameters_are_described_from_the_docstring(section):
    def find(order: str): ...

    find.__doc__ = f"Find an order.\n\nIt may be old.\n\n{section}"
    spec = tool(find)
    assert spec.description == "Find an order.\n\nIt may be old."
    assert spec.json_schema["properties"]["order"]["description"] == "Its id."


def test_a_docstrings_warnings_and_returns_reach_the_model():
    def wipe(disk: str):
        """Wipe a disk.

        Args:
            disk: Which.

        Warning:
            No undo.

        Returns:
            Bytes freed.
        """

    assert tool(wipe).description == "Wipe a disk.\n\nWarning: No undo.\n\nReturns: Bytes freed."


async def test_a_context_parameter_is_filled_in_and_out_of_the_models_reach():
    @tool
    async def whoami(ctx: "ToolContext", greeting: str):
        return greeting, ctx

    ctx = ToolContext(run_id="r", call_id="c", thread_id="t", deps=object())
    assert list(whoami.json_schema["properties"]) == ["greeting"]
    assert await Executor().run_spec(whoami, {"greeting": "hi"}, ctx) == ("hi", ctx)
    with pytest.raises(ToolArgsInvalid, match="ctx"):
        whoami.validate({"greeting": "hi", "ctx": {}})


async def test_methods_callable_objects_and_partials_are_tools():
    class Adder:
        async def __call__(self, a: int, b: int):
            return a + b

    for function in (Adder(), Adder().__call__):
        assert await Executor().run_spec(tool(function, name="add"), {"a": 1, "b": 2}) == 3
    fixed = tool(partial(Adder().__call__, b=10), name="add")
    assert await Executor().run_spec(fixed, {"a": 1}) == 11
    with pytest.raises(ToolArgsInvalid):
        fixed.validate({"a": 1, "b": 2})


def test_validation_converts_and_fills_in_defaults():
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date

    @tool
    def book(
        when: Strict,
        schema: int,
        sender: Annotated[str, Field(alias="from")],
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ): ...

    args = book.validate({"when": {"day": "2030-01-02"}, "schema": "7", "from": "me"})
    assert args == {"when": Strict(day=date(2030, 1, 2)), "schema": 7, "sender": "me", "tags": []}
    assert book.validate(tools.exact_json(args)) == args


def test_a_default_of_none_validates_again():
    @tool
    def find(limit: int = None, after: Annotated[str | None, Field(description="An id.")] = None): ...  # noqa: RUF013

    assert find.validate(find.validate({})) == {"limit": None, "after": None}
    assert find.json_schema["properties"]["after"]["description"] == "An id."


@pytest.mark.parametrize(
    "args",
    [
        {},
        [],
        {"order": "A", "amount": "hunter2"},
        {"order": "A", "amount": float("nan")},
        {"order": "A", "amount": "inf"},
        {"order": "A", "extra": "hunter2"},
        {"order": object()},
        {"order": "\ud800"},
    ],
)
def test_bad_arguments_are_refused_without_quoting_them(args):
    with pytest.raises(ToolArgsInvalid) as caught:
        tool(refund).validate(args)
    assert "hunter2" not in caught.value.message


def test_arguments_nested_without_end_are_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ToolArgsInvalid):
        tool(refund).validate({"order": loop})


def test_a_validator_that_breaks_fails_the_call():
    @tool
    def look_up(key: Annotated[str, AfterValidator({}.__getitem__)]): ...

    with pytest.raises(tools.ToolFailed, match="KeyError"):
        look_up.validate({"key": "k"})


def starred(*orders: str): ...
def keyworded(**orders: str): ...
def positional(order: str, /): ...
def opaque(order: Registry): ...
def undefined(order: "Missing"): ...  # noqa: F821
def generator():
    yield


@pytest.mark.parametrize(
    "mistake",
    [
        *(partial(tool, each) for each in (starred, keyworded, positional, opaque, undefined, generator)),
        partial(tool, "name"),
        partial(tool, lambda: None),
        partial(tool, refund, name="two words"),
        partial(tool, refund, confirm="yes"),
        partial(tool, refund, confirm=None),
        partial(tool, refund, timeout=0),
        partial(tool, refund, retries=-1),
        partial(tool, refund, idempotent="no"),
        partial(tool, refund, guardrails=print),
        partial(tool, refund, guardrails=["no"]),
        partial(Registry().add, refund),
        partial(Executor, approval=print),
        partial(Executor, approval=tools.AutoApprove),
        partial(Executor, limits=3),
        partial(RunLimits, -1),
        partial(RunLimits, per_tool={"a": "1"}),
        partial(tools.CallbackApproval, True),
    ],
)
def test_a_programmers_mistake_is_reported_at_once(mistake):
    with pytest.raises(ToolUsageError):
        mistake()


def test_a_registry_holds_specs_by_unique_name():
    registry = Registry()
    spec = registry.tool(refund)
    assert (registry["refund"], list(registry), len(registry), "refund" in registry) == (
        spec,
        [spec],
        1,
        True,
    )
    with pytest.raises(ToolUsageError, match="already"):
        registry.add(tool(refund))


def test_a_spec_with_no_targets_is_for_all():
    registry = Registry()
    everywhere = registry.tool(refund)
    here = registry.tool(name="here", targets=["one", "two"])(refund)
    registry.tool(refund, name="elsewhere", targets="someone")
    assert registry.for_target("one") == [everywhere, here]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ToolArgsInvalid", "tool-args-invalid"),
        ("ToolError", "tool-error"),
        ("ApprovalDenied", "approval-denied"),
        ("GuardrailBlocked", "guardrail-blocked"),
        ("RunLimitExceeded", "run-limit-exceeded"),
        ("ToolTimeout", "tool-timeout"),
        ("ToolFailed", "tool-failed"),
        ("ToolUsageError", "tool-usage-error"),
        ("ApprovalPending", "approval-pending"),
    ],
)
def test_each_error_has_its_kind(name, kind):
    error = getattr(tools, name)("why")
    assert isinstance(error, EdridError)
    assert (error.kind, error.message) == (kind, "why")


def test_the_package_does_not_import_pydantic_ai():
    check = "import sys, edrid.tools; sys.exit('pydantic_ai' in sys.modules or 'griffe' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
