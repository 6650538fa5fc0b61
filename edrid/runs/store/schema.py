"""The schema, as the migrations that lead to it. Never edit one that was released: add another."""

from edrid.errors import ConfigError
from edrid.runs.store.database import Transaction

# JSON is kept as bytes, since PostgreSQL's text types refuse NUL. Times are seconds since the epoch.
MIGRATIONS = [
    """
    CREATE TABLE conversations (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        user_id TEXT NOT NULL,
        name TEXT NOT NULL,
        turns INTEGER NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        UNIQUE (name, user_id, owner)
    );
    CREATE INDEX conversations_by_owner ON conversations (owner, id);
    CREATE INDEX conversations_by_user ON conversations (user_id, id);
    CREATE INDEX conversations_by_age ON conversations (updated_at);

    CREATE TABLE messages (
        conversation TEXT NOT NULL,
        position INTEGER NOT NULL,
        body BYTEA NOT NULL,
        PRIMARY KEY (conversation, position)
    );

    CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        scopes TEXT NOT NULL,
        agent TEXT NOT NULL,
        conversation TEXT NOT NULL,
        conversation_name TEXT NOT NULL,
        turn INTEGER NOT NULL,
        user_id TEXT,
        idempotency_key TEXT,
        digest TEXT,
        parent TEXT,
        depth INTEGER NOT NULL,
        caused_by TEXT,
        status TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        entries INTEGER NOT NULL DEFAULT 0,
        asked INTEGER NOT NULL DEFAULT 0,
        blame INTEGER NOT NULL DEFAULT 0,
        cancelling INTEGER NOT NULL DEFAULT 0,
        elapsed DOUBLE PRECISION NOT NULL DEFAULT 0,
        created_at DOUBLE PRECISION NOT NULL,
        finished_at DOUBLE PRECISION,
        usage BYTEA NOT NULL,
        metadata BYTEA NOT NULL,
        error BYTEA,
        output_type TEXT,
        output BYTEA
    );
    CREATE INDEX runs_by_conversation ON runs (conversation, turn);
    CREATE INDEX runs_by_owner ON runs (owner, id);
    CREATE INDEX runs_by_agent ON runs (agent, id);
    CREATE INDEX runs_by_status ON runs (status, id);
    CREATE INDEX runs_by_user ON runs (user_id, id) WHERE user_id IS NOT NULL;
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE UNIQUE INDEX runs_by_key ON runs (idempotency_key, owner) WHERE idempotency_key IS NOT NULL;

    CREATE TABLE entries (
        run TEXT NOT NULL,
        position INTEGER NOT NULL,
        body BYTEA NOT NULL,
        PRIMARY KEY (run, position)
    );

    CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        run TEXT NOT NULL,
        call_id BYTEA NOT NULL,
        holder TEXT,
        status TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        body BYTEA NOT NULL,
        args_schema BYTEA NOT NULL
    );
    CREATE INDEX approvals_by_run ON approvals (run, id);
    CREATE INDEX approvals_by_status ON approvals (status, id);
    CREATE INDEX approvals_by_expiry ON approvals (status, expires_at);

    CREATE TABLE outbox (
        id TEXT PRIMARY KEY,
        webhook TEXT NOT NULL,
        body BYTEA NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        due_at DOUBLE PRECISION NOT NULL
    );
    CREATE INDEX outbox_by_due ON outbox (webhook, due_at);

    CREATE TABLE schedules (
        name TEXT PRIMARY KEY,
        last_tick DOUBLE PRECISION NOT NULL
    )
    """,
]


async def migrate(tx: Transaction, text: str = "TEXT") -> None:
    await tx.all("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)")
    found = len(await tx.all("SELECT version FROM migrations"))
    if found > len(MIGRATIONS):
        raise ConfigError(
            f"the stored state has version {found}, from a newer edrid; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade edrid, or restore a backup from before the upgrade."
        )
    for version, script in enumerate(MIGRATIONS[found:], found + 1):
        for statement in script.replace("TEXT", text).split(";"):
            await tx.all(statement)
        await tx.all("INSERT INTO migrations VALUES ($1)", version)
