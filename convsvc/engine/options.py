"""What a caller may ask of one conversion, and what it learns from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from convsvc.kube.paths import FieldPath
from convsvc.kube.values import JsonObject

NO_STEP = -1


class OffShortcut(Exception):
    """The conversion needs more than `ConvertOptions.in_time` allows. It may well succeed."""


class ConvertOptions(msgspec.Struct, kw_only=True):
    # A field whose step fails travels in the stash, and the object converts all the same.
    quarantine: bool = False
    # An object whose stash does not fit converts without it, and cannot be converted back.
    may_leave_out: bool = False
    # Quarantine is on for the version that the object is in. Fields then return from quarantine
    # without their step being tried, since that step may hang.
    source_in_quarantine: bool = False
    # Steps known to hang or crash on this object, by id, with the reason. NO_STEP means them all.
    failed: Mapping[int, str] | None = None
    # Called with a step's id before code that could hang or crash runs, and with NO_STEP after.
    on_step: Callable[[int], None] | None = None
    # Called with each step, True if it ran from older to newer, and the object before and after.
    explain: Callable[[Any, bool, JsonObject, JsonObject], None] | None = None
    # Note the defaults that the API server will add to the result, so that they count as no edit.
    note_defaults: bool = True
    # Skip the reverse conversion when every step says that its result is exact. The result is
    # the same without, only slower.
    trust_exact: bool = True
    # Server-side apply sends fragments with no `metadata`, and yet refuses an answer without it.
    needs_metadata: bool = False
    # With this, only the exact shortcut is taken, and only while this returns True. It is asked
    # between pieces of work that are all short. Anything else raises OffShortcut.
    in_time: Callable[[], bool] | None = None


class Rounding(NamedTuple):
    """A value that `version` shows rounded, or an entry that its map leaves out."""

    version: str
    # Its path before the hop to that version, and after it.
    paths: tuple[FieldPath, ...]
    # As JSON.
    value: bytes
    # Such as "would show this value rounded".
    effect: str


class Troubles(msgspec.Struct):
    """What makes a conversion that succeeds fall short."""

    # With quarantine: each step that failed, with its path and cause.
    failed: list[tuple[object, str]] = []
    # The version and path of each stashed value that was dropped for doubt about its list item.
    doubtful: list[tuple[str, FieldPath]] = []
    rounded: list[Rounding] = []


class ConvertStats(msgspec.Struct, kw_only=True):
    # Is filled in only if the caller gives one.
    troubles: Troubles | None = None
    stash_written: int = 0
    stash_restored: int = 0
    # Stashed values lost to damage or doubt. A value that a client's edit replaced is not counted.
    stash_dropped: int = 0
    # Stashed values that a changed converter cannot restore, and that stay in the stash.
    stash_stranded: int = 0
    # Their versions and paths, such as "v2 spec.vent".
    stash_stranded_paths: Sequence[str] = ()
    stash_bytes: int = 0
    # Why a field is in quarantine, if one is.
    quarantined: str | None = None
