"""`init`, `check` and `serve`: the commands that work on a config."""

import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edrid.errors import ConfigError

if TYPE_CHECKING:
    from edrid.config import Config

TEMPLATE = Path(__file__).with_name("template")
STATE_FILE = "edrid.db"
"""Named again here, because importing the store would load the whole daemon."""

config_argument = click.argument("path", metavar="CONFIG", type=click.Path(path_type=Path))
env_file_option = click.option(
    "--env-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read variables from this file. Those already set win.",
)


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a config and an agent that run with no key."""
    files = {folder / name: TEMPLATE / name for name in ("config.toml", "assistant.py")}
    for target in files:
        if target.exists():
            raise click.UsageError(
                f"{target} exists already, and nothing was written. Name another directory."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for target, source in files.items():
            target.write_bytes(source.read_bytes())
    except OSError as error:
        raise click.UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    click.echo(f"Wrote {' and '.join(map(str, files))}. Next:\n")
    click.echo(f'  edrid serve {folder / "config.toml"}\n  edrid run assistant "What time is it?"')


@click.command(short_help="Check a config, and list what it would serve.")
@config_argument
@env_file_option
def check(path: Path, env_file: Path | None) -> None:
    """Load and build everything short of the lifespan, and list what would be served."""
    with reporting(path):
        config = load(path, env_file)
        from edrid import daemon

        built = daemon.check(config)
    lines: dict[str, Any] = {"address": f"{config.server.host}:{config.server.port}", **built.summary()}
    for name, value in lines.items():
        click.echo(f"{name:<10}{value if isinstance(value, str) else ', '.join(value)}")
    for operation in built.web.operations:
        click.echo(f"route     {operation.method} {operation.path.replace(':path}', '}')}")
    click.echo(f"{path} is ready to serve.")


@click.command()
@config_argument
@click.option("--host", help="In place of server.host.")
@click.option("--port", type=click.IntRange(0, 65535), help="In place of server.port. 0 takes a free one.")
@env_file_option
@click.option("--require-key", is_flag=True, help="Refuse to start without a key, even on loopback.")
@click.option("--reload", is_flag=True, help="Restart when the config, the env file or Python code changes.")
def serve(
    path: Path, host: str | None, port: int | None, env_file: Path | None, require_key: bool, reload: bool
) -> None:
    """Run the daemon until SIGTERM or SIGINT."""
    if reload:
        from edrid.cli.reloading import free_port, supervise

        given = {"host": host, "port": free_port() if port == 0 else port, "env-file": env_file}
        options = [f"--{name}={value}" for name, value in given.items() if value is not None]
        options += ["--require-key"] if require_key else []
        files = [path, env_file] if env_file else [path]
        sys.exit(supervise(["serve", *options, "--", str(path)], path.absolute().parent, files))
    gc.disable()  # start-up makes much and frees little; the daemon turns it on when it is ready
    with reporting(path):
        config = load(path, env_file)
        config.server.host = config.server.host if host is None else host
        config.server.port = config.server.port if port is None else port
        if require_key and not config.auth.keys:
            raise ConfigError("a key is required. Set EDRID_API_KEY, or add [auth.keys].")
        from edrid import daemon

        daemon.serve(config)


def load(path: Path, env_file: Path | None) -> "Config":
    from dotenv import load_dotenv

    from edrid import config

    try:
        if env_file:
            load_dotenv(env_file, encoding="utf-8-sig", interpolate=False)
    except (OSError, UnicodeDecodeError):
        raise ConfigError(f"cannot read {env_file} as UTF-8 text.") from None
    return config.load(path)


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Exit 2 on a mistake. Only a failure in the user's own code gets a traceback, cut to their part."""
    try:
        yield
    except ConfigError as error:
        if (cause := error.__cause__) is not None:
            report = traceback.TracebackException.from_exception(cause)
            ours = (
                str(Path(__file__).parents[1]) + os.sep,
                "<frozen",
                os.path.dirname(os.__file__) + "/importlib",
            )
            report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
            if report.stack or isinstance(cause, SyntaxError):
                click.echo("".join(report.format()), err=True)
        click.echo(f"edrid: {path}: {error.message}", err=True)
        sys.exit(2)
