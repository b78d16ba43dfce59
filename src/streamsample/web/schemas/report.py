"""The response of /api/tasks/{task}/report."""

from pydantic import BaseModel

from streamsample.core.values import Label
from streamsample.web.schemas.base import Time, described, omissible


class Estimate(BaseModel):
    """A figure with its 95% interval. Each part is null where it is undefined."""

    estimate: float | None
    low: float | None
    high: float | None


class ClassQuality(BaseModel):
    label: Label
    labels: int = described("How many labels are of this class.")
    share: Estimate = described("The class's share of the traffic.")
    precision: Estimate
    recall: Estimate
    f1: Estimate


class Quality(BaseModel):
    coverage: float | None = described("The share of the traffic that the figures stand for. Null if it is unknown.")
    labels: int
    unanswered: int = described("Sampled items that have no label, such as skipped ones.")
    accuracy: Estimate = omissible("Only for a task with classes.")
    classes: list[ClassQuality] = omissible("Only for a task with classes.")
    mae: Estimate = omissible("Only for a numeric task.")
    rmse: Estimate = omissible("Only for a numeric task.")


class PeriodQuality(Quality):
    start: Time


class GroupQuality(Quality):
    value: str | None = described("The value of the field `by`. Null for the events that lack it.")


class CurvePoint(BaseModel):
    threshold: float = described("A score at the threshold counts as above it.")
    precision: Estimate
    recall: Estimate
    false_positive_rate: Estimate


class Curve(BaseModel):
    """The ROC and precision-recall curves of one class."""

    label: Label
    auc: Estimate
    points: list[CurvePoint] = described("From the highest threshold down.")
    wanted: CurvePoint | None = described("The point with the most recall at `wanted_precision`, if any reaches it.")


class QualitySection(Quality):
    """Production's quality by one kind of label: overall, per period and per group."""

    curves: list[Curve]
    period_seconds: float | None
    periods: list[PeriodQuality]
    groups: list[GroupQuality] = described("Largest first. Empty without `by`.")


class LabelsCaught(BaseModel):
    seconds: float
    caught: Estimate = described("The share of the labels seen that arrive within this time.")


class LabelDelays(BaseModel):
    """How long natural labels take, and what the join's window catches."""

    seconds: float = described("The window.")
    seen_up_to_seconds: float = described("The longest delay that can be observed.")
    missed_at_least: float = described("The labels known to have come after the window.")
    missed_share: Estimate = described("The share of the labels seen that came after the window.")
    others: list[LabelsCaught] = described("What other windows would catch.")
    curve: list[LabelsCaught] = described("The cumulative distribution of the delays.")
    cut_off: Estimate = described("The share of the closed windows that had no label in time.")


class LeftOutLabels(BaseModel):
    open: int = described("Labels of events whose window is still open.")
    uncovered: int = described("Labels of events whose window the source does not wholly cover.")


class FeedbackSection(QualitySection):
    """Production's quality by natural labels."""

    left_out: LeftOutLabels
    window: LabelDelays


class AnnotatorFigures(BaseModel):
    name: str | None
    answers: int
    skips: int
    accuracy: float | None = described("Estimated from the items shared with others.")
    excluded: bool


class Annotators(BaseModel):
    shared_items: int = described("Items that several annotators have answered.")
    agreement: float | None
    alpha: float | None = described("Krippendorff's alpha.")
    people: list[AnnotatorFigures]


class Report(BaseModel):
    task: str
    by: str | None
    has_predictions: bool = described("Whether the task names production's score, probabilities or prediction.")
    wanted_precision: float
    answers: QualitySection | None = described("By the queue's answers. Null if the task has no queue.")
    feedback: FeedbackSection | None = described("By natural labels. Null if the task has no feedback.")
    annotators: Annotators | None = described("Null if the task has no queue.")
