"""Looks for ways in which a table, or the code that trains on it, knows its labels too early."""

from streamsample.dataset.leakage.audit import audit_leakage
from streamsample.dataset.leakage.training import Fit, Train, ridge
from streamsample.dataset.leakage.verdict import Audit, Check, Leak

__all__ = ["Audit", "Check", "Fit", "Leak", "Train", "audit_leakage", "ridge"]
