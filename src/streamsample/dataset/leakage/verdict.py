"""What each check found, and what the checks come to."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from streamsample.core.values import Ints

Result = Literal["leak", "no leak", "cannot tell", "skipped"]
ALARM = 0.001  # each statistical test's chance of a false alarm
_ROWS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Leak:
    kind: str
    column: str | None  # None where rows are to blame
    found: str
    rows: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    result: Result
    found: str
    advice: str = ""
    leaks: list[Leak] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, leaks: list[Leak], advice: str, otherwise: str) -> "Check":
        if not leaks:
            return cls(name, "no leak", otherwise)
        return cls(name, "leak", "; ".join(leak.found for leak in leaks), advice, leaks)


@dataclass(frozen=True, slots=True)
class Audit:
    split: str  # how the rows were divided
    checks: list[Check]

    @property
    def leaks(self) -> list[Leak]:
        return [leak for check in self.checks for leak in check.leaks]

    @property
    def verdict(self) -> Result:
        results = {check.result for check in self.checks}
        return "leak" if "leak" in results else "cannot tell" if "cannot tell" in results else "no leak"

    def as_dict(self) -> dict[str, Any]:
        checks = [{key: value for key, value in asdict(check).items() if key != "leaks"} for check in self.checks]
        return {"leaks": list(map(asdict, self.leaks)), "verdict": self.verdict, "split": self.split, "checks": checks}


def some(rows: Ints) -> list[int]:
    return [int(row) for row in rows[:_ROWS_SHOWN]]
