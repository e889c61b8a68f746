"""One line of a preflight's report."""

from functools import partial
from typing import Literal, NamedTuple


class PreflightVerdict(NamedTuple):
    result: Literal["ok", "warning", "FAILED"]
    text: str

    def __str__(self) -> str:
        return f"{self.result:8}{self.text}"


passed = partial(PreflightVerdict, "ok")
warning = partial(PreflightVerdict, "warning")
failed = partial(PreflightVerdict, "FAILED")
