"""Listeners that take what the daemon does to somewhere else."""

from edrid.exporters.audit_file import AuditFile

__all__ = ["AuditFile"]
