"""Projects served inside the test's own process."""

import sys
from contextlib import asynccontextmanager
from unittest.mock import patch

from edrid.testing import serve
from tests.support.daemon import write_project


@asynccontextmanager
async def served(folder, config, *, llm=None, model=None, **modules):
    """`edrid.testing.serve` for a project written first, whose modules are forgotten afterwards."""
    environment = {"OPENAI_BASE_URL": llm, "OPENAI_API_KEY": "unused"} if llm else {}
    try:
        with patch.dict("os.environ", environment), patch.object(sys, "path", sys.path[:]):
            async with serve(write_project(folder, config, **modules), model=model) as daemon:
                yield daemon
    finally:
        for name in modules:
            sys.modules.pop(name, None)
