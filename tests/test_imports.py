import importlib
import subprocess
import sys

import pytest

PUBLIC = {
    "edrid.router": "Event Response Router Manager Worker api",
    "edrid.agents": "AgentBase AgentDeps DispatchFn ToolResponse BaseAgentWorker RunInfo hosted audit_hooks"
    " audited_tool_calls",
    "edrid.runs": "StartRun Run RunFinished ApprovalRequested",
    "edrid.testing": "serve",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_documented_names_are_exported(module):
    assert set(PUBLIC[module].split()) <= set(importlib.import_module(module).__all__)


def loaded_by(*modules):
    program = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()


def test_the_router_audit_and_inspector_do_not_import_pydantic_ai():
    assert "pydantic_ai" not in loaded_by("edrid.router", "edrid.audit", "edrid.inspector", "edrid.tools")


def test_the_daemon_imports_optional_parts_only_when_they_are_used():
    assert not {"mcp", "fastmcp", "openai", "asyncpg", "ag_ui", "opentelemetry.sdk"} & set(
        loaded_by("edrid.daemon")
    )
