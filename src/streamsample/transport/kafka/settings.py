"""The settings that an output topic needs, and what is wrong with one that an operator has made."""

from collections.abc import Iterator, Mapping

from streamsample.core import times
from streamsample.core.rows import Channel
from streamsample.transport.base import Flaw
from streamsample.transport.kafka.client import MAX_ROW_BYTES


def wanted_settings(kept_for: int | None) -> dict[str, str]:
    """The settings of a topic whose rows are kept for so many microseconds, or for ever."""
    return {
        "retention.ms": str(kept_for // 1000 if kept_for else -1),
        "retention.bytes": "-1",
        "cleanup.policy": "delete",
        "max.message.bytes": str(MAX_ROW_BYTES),
    }


def flaws_in(topic: str, channel: Channel, settings: Mapping[str, str], kept_for: int | None) -> Iterator[Flaw]:
    """How a topic's settings would lose rows. A shorter retention is the operator's choice, except in the journal."""
    wanted = wanted_settings(kept_for)

    def flaw(problem: str, setting: str, is_fatal: bool) -> Flaw:
        return Flaw(f"the output topic {topic} {problem}; set {setting}={wanted[setting]} on it", is_fatal)

    if "compact" in settings.get("cleanup.policy", "") and channel != "dead":  # dead letters share no id
        yield flaw("is compacted, which merges different rows with one id", "cleanup.policy", channel != "unmatched")
    is_journal = channel == "journal"
    loss = "and would then lose people's answers" if is_journal else "which may be less than the config asks for"
    retention = int(settings.get("retention.ms", -1)) * 1000
    if retention >= 0 and (kept_for is None or retention < kept_for // 1000 * 1000):
        yield flaw(f"keeps rows for {times.span(retention)}, {loss}", "retention.ms", is_journal)
    if (size := int(settings.get("retention.bytes", -1))) >= 0:
        yield flaw(f"keeps {size:,} bytes a partition, {loss}", "retention.bytes", is_journal)
