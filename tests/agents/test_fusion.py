import inspect

import pytest
from pydantic_ai.capabilities import AbstractCapability, RetryOnModelErrors

from edrid.agents.fusion import HOOKS, has_hook
from edrid.agents.lifecycle import _Audit
from edrid.runs.journal import Journal


@pytest.mark.parametrize("kind", [_Audit, Journal, RetryOnModelErrors])
def test_fusing_loses_none_of_a_parts_hooks(kind):
    public = [
        name for name, _ in inspect.getmembers(AbstractCapability, inspect.isfunction) if name[0] != "_"
    ]
    # A fused capability is made for one run, and has an ordering of its own.
    assert {name for name in public if has_hook(kind, name)} - {"for_run", "get_ordering"} <= set(HOOKS)
