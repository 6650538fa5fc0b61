"""Builds the parts from a config, starts them in order, and stops them in reverse."""

from edrid.daemon.daemon import Daemon
from edrid.daemon.process import check, serve

__all__ = ["Daemon", "check", "serve"]
