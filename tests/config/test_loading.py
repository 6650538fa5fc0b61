import pytest

from edrid.config import load
from edrid.errors import ConfigError

AGENT = '[agents.a]\nmodel = "test"\n'


def loaded(folder, text):
    path = folder / "config.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(path)


def test_the_defaults(tmp_path):
    config = loaded(tmp_path, AGENT)
    server, agent = config.server, config.agents["a"]
    assert (server.host, server.port, server.state_dir) == ("127.0.0.1", 8420, tmp_path / ".edrid")
    assert (server.shutdown_grace, server.max_body_bytes, server.log_error_messages) == (25, 16777216, False)
    assert (server.max_running, server.max_queued, server.retention) == (1000, 10000, None)
    assert (agent.timeout, agent.limits.requests, agent.approval_timeout) == (600, 50, 604800)
    assert (agent.recovery, agent.expose, config.auth.keys, config.audit.file) == ("ask", True, {}, None)


def test_systemd_chooses_the_state_directory_unless_the_file_does(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/edrid")
    assert str(loaded(tmp_path, AGENT).server.state_dir) == "/var/lib/edrid"
    assert loaded(tmp_path, '[server]\nstate_dir = "here"\n' + AGENT).server.state_dir == tmp_path / "here"


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = AGENT + 'instructions = """\nOne.\nTwo, é.\n"""\n'
    assert loaded(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig")) == loaded(tmp_path, text)


def test_strings_read_variables_and_secret_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "9000")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("TRICKY", '"${PORT}')
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    config = loaded(
        tmp_path,
        '[server]\nport = "${PORT}"\nlog_error_messages = "${UNSET:-true}"\n'
        '[auth.keys.k]\nkey = "${file:key}"\n'
        + AGENT
        + 'instructions = "${EMPTY:-a} ${TRICKY} $${PORT} $5"\n'
        'recovery = " Continue"\nkwargs = { n = ["${PORT}"] }',
    )
    assert (config.server.port, config.server.log_error_messages, config.auth.keys["k"].key) == (
        9000,
        True,
        "s3cret",
    )
    agent = config.agents["a"]
    assert (agent.instructions, agent.recovery) == ('a "${PORT} ${PORT} $5', "continue")
    assert type(agent.kwargs["n"][0]) is str


def test_the_environments_key_counts_only_without_configured_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("EDRID_API_KEY", "from-env")
    (name, entry), *_ = loaded(tmp_path, AGENT).auth.keys.items()
    assert (name, entry.key, sorted(entry.scopes)) == (
        "default",
        "from-env",
        ["admin", "approve", "inspect", "run"],
    )
    assert list(loaded(tmp_path, AGENT + '[auth.keys.k]\nkey = "x"').auth.keys) == ["k"]
    monkeypatch.setenv("EDRID_API_KEY", " ")
    with pytest.raises(ConfigError, match="EDRID_API_KEY: the key is empty"):
        loaded(tmp_path, AGENT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has nothing to serve"),
        ("[agents.a", "is not valid TOML"),
        (AGENT.encode("utf-16"), "Save it as UTF-8"),
        ('[agent.a]\nmodel = "test"', "agent: unknown key. Did you mean 'agents'?"),
        (AGENT + "Timeout = 5", "agents.a.Timeout: unknown key. Did you mean 'timeout'?"),
        (
            AGENT + "limits = { request = 5 }",
            "agents.a.limits.request: unknown key. Did you mean 'requests'?",
        ),
        (AGENT + 'timeout = "5"', "agents.a.timeout: expected `float`, got text. Write it without quotes."),
        (AGENT + "timeout = nan", "agents.a.timeout: expected `float` > 0"),
        (AGENT + 'tools = "a:b"', "agents.a.tools: expected a list, got text. Put it in [brackets]."),
        (AGENT + "instructions = 5", "agents.a.instructions: expected text, got `int`."),
        (AGENT + 'recovery = "asks"', "Did you mean 'ask'?"),
        (
            AGENT + 'instructions = "${UNSET}"',
            "agents.a.instructions: the environment variable UNSET is not set",
        ),
        (AGENT + 'instructions = "${file:none}"', "agents.a.instructions: cannot read"),
        (AGENT + 'instructions = "${a b}"', "a literal ${ as $${"),
        (
            AGENT + 'policy = "debg"\n[policies.debug]',
            "agents.a.policy: there is no [policies.debg]. Did you mean",
        ),
        (AGENT + 'mcp = ["files"]', "agents.a.mcp: there is no [mcp.files]"),
        (AGENT + "[mcp.files]", "mcp.files: give either `command` or `url`"),
        (AGENT + "[workers.w]", "workers.w: add the key 'class'"),
        (AGENT + "[server]\nport = 70000", "server.port: expected `int` <= 65535"),
        (AGENT + '[auth.keys.k]\nkey = ""', "auth.keys.k.key: the key is empty"),
        (AGENT + '[auth.keys.k]\nkey = "x"\nscopes = ["runs"]', "Did you mean 'run'?"),
        (AGENT + '[auth.keys.k]\nkey = "x"\nagents = ["b"]', "auth.keys.k.agents: there is no [agents.b]"),
        (AGENT + '[auth.keys]\nk = { key = "x" }\nl = { key = "x" }', "the same key as auth.keys.k"),
        ('[agents."a/b"]\nmodel = "test"', "agents.a/b: use a name"),
        ('[agents]\na = "test"', "agents.a: expected a table, got text."),
    ],
)
def test_a_mistake_names_its_key_and_its_fix(tmp_path, text, message):
    with pytest.raises(ConfigError) as raised:
        loaded(tmp_path, text)
    assert message in raised.value.message
