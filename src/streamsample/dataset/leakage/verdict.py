"""The results of a leakage audit. The field names are the keys that `audit leakage --json` prints."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from streamsample.core.values import Ints

Result = Literal["leak", "no leak", "cannot tell", "skipped"]
FALSE_ALARM_RATE = 0.001  # The significance level of each statistical test.
_MAX_ROWS_LISTED = 20


@dataclass(frozen=True, slots=True)
class Leak:
    """One leak, with the column or the rows that are to blame."""

    kind: str
    column: str | None  # None where rows are to blame.
    found: str  # The evidence, in words.
    rows: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Check:
    """The result of one check."""

    name: str
    result: Result
    found: str  # The evidence, in words.
    advice: str = ""
    leaks: list[Leak] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, leaks: list[Leak], advice: str, if_clean: str) -> "Check":
        """Returns a check that reports the leaks with the advice, or that says `if_clean` when there are none."""
        if not leaks:
            return cls(name, "no leak", if_clean)
        return cls(name, "leak", "; ".join(leak.found for leak in leaks), advice, leaks)


@dataclass(frozen=True, slots=True)
class Audit:
    """The results of all the checks."""

    split: str  # How the rows were divided, in words.
    checks: list[Check]

    @property
    def leaks(self) -> list[Leak]:
        return [leak for check in self.checks for leak in check.leaks]

    @property
    def verdict(self) -> Result:
        """The worst result of any check that ran."""
        results = {check.result for check in self.checks}
        if "leak" in results:
            return "leak"
        if "cannot tell" in results:
            return "cannot tell"
        return "no leak"

    def as_dict(self) -> dict[str, Any]:
        """Returns what `audit leakage --json` prints."""
        checks = [{key: value for key, value in asdict(check).items() if key != "leaks"} for check in self.checks]
        leaks = [asdict(leak) for leak in self.leaks]
        return {"leaks": leaks, "verdict": self.verdict, "split": self.split, "checks": checks}


def first_rows(rows: Ints) -> list[int]:
    """Returns as many of the row numbers as a Leak lists."""
    return [int(row) for row in rows[:_MAX_ROWS_LISTED]]
