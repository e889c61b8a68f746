"""What a caller may ask of one conversion, and what it learns from it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import msgspec

from convsvc.kube.values import JsonObject

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step

NO_STEP = -1


class Run(msgspec.Struct, kw_only=True):
    """The options and tallies of converting one object."""

    # Fields whose step fails travel in the stash, and the object converts all the same.
    quarantine: bool = False
    # Steps known to hang or crash on this object, by id, with the reason. NO_STEP means them all.
    failed: Mapping[int, str] | None = None
    # Told a step's id before code that could hang or crash runs, and NO_STEP after.
    on_step: Callable[[int], None] | None = None
    # Told each step, whether it ran upwards, and the object before and after it.
    explain: "Callable[[Step, bool, JsonObject, JsonObject], None] | None" = None

    stash_written: int = 0
    stash_restored: int = 0
    # Kept values lost to damage or doubt. One that a client's edit replaced is not counted.
    stash_dropped: int = 0
    # Kept values that this converter has no place for, and that are carried on.
    stash_stranded: int = 0
    # Where those values belong, each as a version and a path, such as "v2 spec.vent".
    stash_stranded_paths: list[str] = []
    stash_bytes: int = 0
    quarantined: str | None = None
