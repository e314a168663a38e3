"""Finds out which CPUs can run a Linux wheel."""

from tinflow_audit.audit import audit
from tinflow_audit.report import CannotJudge, Report, Verdict
from tinflow_audit.run import RunOptions

__all__ = ["CannotJudge", "Report", "RunOptions", "Verdict", "audit"]
