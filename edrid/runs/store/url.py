"""What can be checked of `server.database` without connecting. No message quotes it: it holds a password."""

import re
from importlib.util import find_spec

from edrid.config import mistake

_URL = re.compile(r"postgres(ql)?://([^@/?#\s]*@)?[^@/?#\s]*(/[^@?#\s]*)?(\?[^@#\s]*)?")


def require_postgres(url: str) -> None:
    if not _URL.fullmatch(url):
        raise mistake(
            "server.database",
            "write postgresql://USER:PASSWORD@HOST:5432/NAME, with any of @ / ? # or a space in the password "
            "percent-encoded. Leave it out to keep state in SQLite.",
        )
    if not (find_spec("asyncpg") and find_spec("pgqueuer")):
        raise mistake("server.database", "PostgreSQL needs an extra. Install edrid[postgres].")
