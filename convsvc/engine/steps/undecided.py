"""`undecided`: a question that `convsvc new` leaves for the author."""

from convsvc.engine.operation import Site
from convsvc.engine.schema import Schema
from convsvc.engine.steps.base import Step
from convsvc.kube.paths import Path


def undecided(question: str) -> Step:
    """Mark a decision that is still to be made. It converts nothing, and `convsvc check` fails."""
    return Undecided(question)


class Undecided(Step):
    """A step that does nothing but hold its question."""

    def __init__(self, question: str) -> None:
        super().__init__("undecided", "")
        self.question = str(question)

    def __repr__(self) -> str:
        return f"undecided({self.question!r})"

    def paths(self) -> list[Path]:
        """It has none."""
        return []

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        """It changes nothing."""
        return schema

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """It suits any schema."""

    def compile(self, site: Site) -> None:
        """There is nothing to run."""
