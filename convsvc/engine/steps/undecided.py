"""`undecided`: a question that `convsvc new` leaves for the author."""

from convsvc.engine.steps.base import CompileContext, Step
from convsvc.kube.paths import Keys
from convsvc.kube.schema import Schema


def undecided(question: str) -> Step:
    """Mark a decision that is still to be made. It converts nothing, and `convsvc check` fails."""
    return Undecided(question)


class Undecided(Step):
    def __init__(self, question: str) -> None:
        super().__init__("undecided", "")
        self.question = str(question)

    def __repr__(self) -> str:
        return f"undecided({self.question!r})"

    def paths(self) -> list[Keys]:
        return []

    def reshape(self, schema: Schema, up: bool, hint: Schema) -> Schema:
        return schema

    def check(self, older: Schema, newer: Schema, names: tuple[str, str]) -> None:
        """The step suits any schema."""

    def compile(self, context: CompileContext) -> None:
        """There is nothing to run."""
