import subprocess
import sys

import pytest

from edrid.audit import (
    AGENT_AUDIT_ENV_VAR,
    AgentActionPolicy,
    AgentAuditMode,
    NormalizationLimits,
    resolve_audit_mode,
)


@pytest.mark.parametrize(
    ("text", "mode"),
    [(None, "off"), ("", "off"), ("OFF", "off"), ("Metadata", "metadata"), ("content", "content")],
)
def test_the_environment_names_the_mode(text, mode):
    resolved = resolve_audit_mode({} if text is None else {AGENT_AUDIT_ENV_VAR: text})
    assert (resolved, resolved.enabled) == (AgentAuditMode(mode), mode != "off")


def test_an_unknown_mode_is_refused_with_the_valid_ones(monkeypatch):
    monkeypatch.setenv("EDRI_PYDANTIC_AI_AUDIT", "metdata")
    with pytest.raises(ValueError, match=r"'metdata'.*off, metadata, content"):
        resolve_audit_mode()


def test_a_policy_gets_content_only_under_the_content_mode():
    policy = AgentActionPolicy(include_tool_results=True, limits=NormalizationLimits(max_depth=2))
    assert AgentActionPolicy().switches_on == []
    assert [policy.under(mode).switches_on for mode in AgentAuditMode] == [[], [], ["include_tool_results"]]
    assert policy.under(AgentAuditMode.METADATA).limits == policy.limits


async def later(value):
    return value


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (AgentActionPolicy, "include_tool_results", "false"),
        (AgentActionPolicy, "redactor", "shop:scrub"),
        (AgentActionPolicy, "redactor", later),
        (AgentActionPolicy, "limits", {}),
        (NormalizationLimits, "max_depth", 0),
        (NormalizationLimits, "max_values", True),
        (NormalizationLimits, "max_total_bytes", 1.5),
    ],
)
def test_a_wrong_setting_is_refused_by_name(kind, field, value):
    with pytest.raises(ValueError, match=field):
        kind(**{field: value})


def test_reading_the_stream_does_not_need_pydantic_ai():
    code = "import sys, edrid.audit, edrid.exporters; sys.exit('pydantic_ai' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
