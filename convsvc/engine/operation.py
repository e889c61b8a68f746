"""A step compiled for one direction, and the state that it runs in."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec.structs import asdict

from convsvc.engine.compare import fits, unedited
from convsvc.engine.run import Run
from convsvc.engine.schema import UNKNOWN, Schema, beneath, known_at
from convsvc.engine.stash.format import Address, Change, Entry
from convsvc.kube.metadata import read_metadata
from convsvc.kube.paths import Path
from convsvc.kube.values import ABSENT, Json, JsonObject, copy

if TYPE_CHECKING:
    from convsvc.engine.steps.base import Step

# An object or list item sits in a box under this key, so that a step can replace it like a field.
SELF = ""

# The entries that some steps can apply: for `each`, those within; for any other step, None.
Owned: TypeAlias = dict[Address, "Owned | None"]


class Hop:
    """One object's way from a version to its neighbour."""

    __slots__ = ("metadata", "origin", "rehearsal", "root", "run", "snapshots")

    def __init__(self, run: Run, origin: str, metadata: Json) -> None:
        self.run = run
        # The version in which the client held the object, and so whose defaults it has.
        self.origin = origin
        self.metadata = metadata
        self.root: JsonObject = {}
        # The result only shows functions what the object will look like, and is thrown away.
        self.rehearsal = False
        # The object as the functions within an `each` see it: before the step, and after.
        self.snapshots: tuple[JsonObject, JsonObject] | None = None

    @property
    def live(self) -> bool:
        """Tell whether the object comes from an API server, which will not default our result."""
        self.metadata = read_metadata({"metadata": self.metadata})
        return bool(self.metadata.get("creationTimestamp"))


class Scope:
    """The entries that come in and go out for one object or list item."""

    __slots__ = ("hop", "kept", "written")

    def __init__(self, hop: Hop, entries: list[Entry] | None) -> None:
        self.hop = hop
        self.written: list[Entry] = []
        self.kept: dict[Address, list[Entry]] = {}
        for entry in entries or ():
            self.kept.setdefault(entry.address, []).append(entry)

    def entry(self, address: Address) -> Entry | None:
        """Return what a step kept on the way here. The newest comes first."""
        found = self.kept.get(address)
        return found[0] if found else None

    def write(self, address: Address, change: Change | None = None, **members: Any) -> None:
        """Keep something for the way back."""
        if change is not None:
            members = asdict(change)
        self.written.append(Entry(address[0], address[1], address[2], **members))


@dataclass
class Site:
    """What a step knows, when it is compiled, of the place where it will run."""

    up: bool
    # Of the source version and the target.
    api_versions: tuple[str, str]
    # Of the object or item: before the step as the source version has it, and after as the target.
    source: Schema
    target: Schema
    # The converter has a CRD, even if a `transform` hides this part of it.
    has_crd: bool
    # Where each step that could hang or crash stands. Its index here is its id.
    risky: list[str]
    # The steps that run before this one and after it, in the order in which they do.
    earlier: "list[Step]" = field(default_factory=list)
    later: "list[Step]" = field(default_factory=list)
    # The path of the list whose items this runs in, or "".
    prefix: str = ""
    # How often each address has been given out, by prefix.
    addresses: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    nth: int = 0


class Operation(ABC):
    """Changes the object that holds a step's field, in place."""

    # Run even when the field is absent and nothing was kept.
    always = False
    # Calls an author's function that sees all of the object.
    sees_object = False

    def __init__(self, step: "Step", site: Site) -> None:
        self.address: Address = (step.name, step.path, site.nth)
        self.path: Path = step.segments
        self.parent: Path = (SELF, *step.segments)[:-1]
        self.key = step.segments[-1] if step.segments else SELF
        self.source = known_at(site.source, step.segments)
        self.target = known_at(site.target, step.segments)

    @abstractmethod
    def run(self, node: JsonObject, scope: Scope) -> None:
        """Convert the field in `node`. On a ConversionError, `node` is as it was."""

    def owned(self) -> Owned:
        """Return the addresses of the entries that this applies."""
        return {self.address: None}

    def untyped(self) -> bool:
        """Tell whether this restores values whose type no schema gives."""
        return any(schema is UNKNOWN for schema in beneath(self.target))

    def read(self, node: JsonObject) -> Json:
        """Return the value that the step works on."""
        return node.get(self.key, ABSENT)

    def write(self, node: JsonObject, value: Json) -> None:
        """Replace the value that the step works on."""
        if value is ABSENT:
            node.pop(self.key, None)
        else:
            node[self.key] = value

    def placeholder(self, value: Json) -> Json:
        """Return what stands in for a value in quarantine. An item stays, to be known again."""
        return {} if not self.path and type(value) is dict else ABSENT

    def withhold(self, node: JsonObject, scope: Scope, **why: Json) -> None:
        """Move the value that the step failed on into the stash."""
        scope.write(self.address, value=copy(self.read(node)), **why)
        self.write(node, self.placeholder(self.read(node)))

    def release(self, node: JsonObject, scope: Scope, entry: Entry) -> None:
        """Bring a value back from quarantine, beneath whatever a client has written since."""
        run, held = scope.hop.run, entry.value
        del scope.kept[self.address]
        if not fits(held, self.target):
            run.stash_dropped += 1
            self.run(node, scope)
            return
        if not unedited(self.placeholder(held), self.read(node), self.source, scope.hop.origin):
            self.run(node, scope)
            held = overlay(held, self.read(node))
        self.write(node, copy(held))
        run.stash_restored += 1


def overlay(held: Json, written: Json) -> Json:
    """Return `held` with a client's fields written over it."""
    if type(held) is not dict or type(written) is not dict:
        return written
    return {**held, **{key: overlay(held.get(key), value) for key, value in written.items()}}
