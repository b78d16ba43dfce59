"""The responses of /api/activity and /api/tasks/{task}/spending."""

from pydantic import BaseModel

from streamsample.web.schemas.base import Time, described


class TrafficStep(BaseModel):
    start: Time
    events: int


class GaugeReading(BaseModel):
    time: Time = described("By the wall clock.")
    lag: dict[str, int] = described("Records not yet read, by source.")
    open: dict[str, int] = described("Open items, by task.")


class Activity(BaseModel):
    step_seconds: float = described("The length of a step of `traffic`: an hour, or a day once it spans two weeks.")
    traffic: list[TrafficStep] = described("By event time. Empty if the events have no times.")
    readings: list[GaugeReading]


class SpendingDay(BaseModel):
    start: Time
    picked: int = described("Items picked by the rounds that began on this day.")
    answered: int
    skipped: int
    by_feedback: int = described("Items that nobody answered, and that got a natural label.")


class Spending(BaseModel):
    budget_a_day: float
    round_seconds: float
    days: list[SpendingDay] = described("The latest 60 days on which a round began.")
