"""Tests a table, and the code that trains on it, for leakage: knowledge of a label that a prediction could not have.

The checks in `timing`, `duplicates` and `columns` read the table. Those in `shuffles` and `perturbations` rerun a
training function on altered copies of it. `audit` runs them all.
"""

from streamsample.dataset.leakage.audit import audit_leakage
from streamsample.dataset.leakage.training import Fit, Train, ridge
from streamsample.dataset.leakage.verdict import Audit, Check, Leak

__all__ = ["Audit", "Check", "Fit", "Leak", "Train", "audit_leakage", "ridge"]
