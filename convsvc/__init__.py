"""The API for converter authors: a `Converter`, its `Version`s, and the steps between them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step
    from convsvc.engine.steps.each import each
    from convsvc.engine.steps.empty import omit_empty
    from convsvc.engine.steps.fields import added, removed
    from convsvc.engine.steps.lists import to_list, to_map, unwrap, wrap
    from convsvc.engine.steps.move import move
    from convsvc.engine.steps.patterns import join, split
    from convsvc.engine.steps.scalars import remap, retype
    from convsvc.engine.steps.text import embed, explode, implode, parse
    from convsvc.engine.steps.transform import transform
    from convsvc.engine.steps.undecided import undecided
    from convsvc.engine.steps.units import duration, quantity, scale
    from convsvc.engine.versions import Version
    from convsvc.errors import ConversionError
    from convsvc.kube.values import ABSENT
    from convsvc.plugins.converter import Converter

__all__ = [
    "ABSENT",
    "ConversionError",
    "Converter",
    "Step",
    "Version",
    "added",
    "duration",
    "each",
    "embed",
    "explode",
    "implode",
    "join",
    "move",
    "omit_empty",
    "parse",
    "quantity",
    "remap",
    "removed",
    "retype",
    "scale",
    "split",
    "to_list",
    "to_map",
    "transform",
    "undecided",
    "unwrap",
    "wrap",
]

if not TYPE_CHECKING:  # A type checker would otherwise accept any name.

    def __getattr__(name: str) -> object:
        """Import the API on first use, so that a process that needs no engine stays small."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from convsvc.engine.steps import STEPS, Step
        from convsvc.engine.versions import Version
        from convsvc.errors import ConversionError
        from convsvc.kube.values import ABSENT
        from convsvc.plugins.converter import Converter

        classes = {one.__name__: one for one in (ConversionError, Converter, Step, Version)}
        globals().update(STEPS, **classes, ABSENT=ABSENT)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
