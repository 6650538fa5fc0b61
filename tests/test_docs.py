"""Every example in the README and docs/ runs.

A block that starts with `# file: NAME` is written to that file. The other Python blocks of a page run in
order, in one namespace. A shell block after `<!-- run -->` runs against a daemon that serves the page's
config.toml, or else the example application. Any other TOML block must at least parse.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from edrid.audit import AgentActionPolicy
from edrid.config import Config
from edrid.inspector import StoreLimits
from tests.support.daemon import ROOT, Daemon

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- run -->\s*)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNER = """
import ast, asyncio, inspect, json, sys
async def main():
    namespace = {"__name__": "__main__"}
    for source in json.load(sys.stdin):
        result = eval(compile(source, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            await result
asyncio.run(main())
"""


def run(command, folder, **options):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NO_PROXY": "*"}
    env |= options.pop("env", {})
    result = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=120, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    python, shell = [], []
    for runs, language, source in BLOCK.findall(page.read_text()):
        if file := re.match(r"# file: (\S+)", source):
            (tmp_path / file[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file[1]).write_text(source)
        elif language == "python":
            python.append(source)
        elif language == "toml":
            tomllib.loads(source)
        elif runs:
            shell.append(source)
    if python and not shell:
        run([sys.executable, "-c", RUNNER], tmp_path, input=msgspec.json.encode(python).decode())
    if shell:
        if not (tmp_path / "config.toml").exists():
            shutil.copytree(
                ROOT / "config", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".edrid")
            )
        with Daemon(tmp_path / "config.toml", env={"EDRI_PYDANTIC_AI_AUDIT": "content"}) as daemon:

            def addressed(source):
                return source.replace("127.0.0.1:8420", f"127.0.0.1:{daemon.port}")

            if python:
                sources = msgspec.json.encode([addressed(source) for source in python]).decode()
                run([sys.executable, "-c", RUNNER], tmp_path, input=sources)
            script = addressed("\n".join(shell))
            run(["bash", "-euo", "pipefail", "-c", script], tmp_path, env={"EDRID_URL": daemon.url})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def sections(struct, prefix=""):
    """Each table of the config, as its heading names it, with its keys."""
    for field in msgspec.inspect.type_info(struct).fields:
        kind, name = field.type, prefix + field.encode_name
        if isinstance(kind, msgspec.inspect.DictType):
            kind, name = kind.value_type, f"{name}.NAME"
        if name == "auth":
            yield from sections(kind.cls, "auth.")
        elif isinstance(kind, msgspec.inspect.StructType):
            yield name, [each.encode_name for each in kind.fields]


def test_the_config_reference_has_every_key_and_no_other():
    expected = dict(sections(Config)) | {
        "policies.NAME": list(AgentActionPolicy.__dataclass_fields__),
        "inspector": ["enabled", "log_actions", "publish_updates", *StoreLimits.__dataclass_fields__],
    }
    parts = re.findall(
        r"^## `\[(\S+)\]`\n(.*?)(?=^## |\Z)", (ROOT / "docs/config.md").read_text(), re.M | re.S
    )
    documented = {name: re.findall(r"^\| `(\w+)` \|", text, re.M) for name, text in parts}
    assert {name: sorted(keys) for name, keys in documented.items()} == {
        name: sorted(keys) for name, keys in expected.items()
    }
