"""Kubebuilder's tutorial CronJob: `schedule` is a cron line in v1 and an object in v2."""

from pydantic import BaseModel

from convsvc import ConversionError, Converter, Version, transform

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Schedule(BaseModel):
    """The v2 form, in the order of a cron line. A field that is left out stands for `*`."""

    minute: str = "*"
    hour: str = "*"
    dayOfMonth: str = "*"
    month: str = "*"
    dayOfWeek: str = "*"


def to_fields(line: str) -> Schedule:
    """Split a cron line. Its spelling, such as `@hourly`, comes back from the stash."""
    parts = MACROS.get(line.strip(), line).split()
    if len(parts) != len(Schedule.model_fields):
        raise ConversionError(
            "the schedule has neither five fields nor a macro that stands for five",
            fix="write it as five fields, such as */15 * * * *",
        )
    fields = zip(Schedule.model_fields, parts, strict=True)
    return Schedule(**{name: part for name, part in fields if part != "*"})


def to_line(schedule: Schedule) -> str:
    """Join the five fields."""
    parts = [getattr(schedule, name).strip() or "*" for name in Schedule.model_fields]
    if any(len(part.split()) > 1 for part in parts):
        raise ConversionError(
            "a field of the schedule has a space in it",
            fix="separate its values with commas, such as 0,30",
        )
    return " ".join(parts)


converter = Converter(
    "batch.tutorial.kubebuilder.io/CronJob",
    Version("v1"),
    Version("v2", transform("spec.schedule", up=to_fields, down=to_line)),
    crd="crd.yaml",
    # Both schemas take any text. The guard refuses to store what the functions above refuse.
    accept=["refused spec.schedule"],
)
