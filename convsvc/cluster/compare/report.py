"""What a comparison has found, and what it could not compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from convsvc.engine.comparison import is_accepted
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import name_of, version_of
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.schema import Schema
from convsvc.kube.values import JsonObject
from convsvc.text import counted, some

# The names that are kept for one finding, so that memory does not grow with the cluster.
_MOST_NAMES = 100
# The differences in one message. Whoever mends those sees the rest in the next run.
_MOST_SHOWN = 20
MADE_UP = "a made-up object"


class Effect(Enum):
    """How a field would change for clients."""

    READ = "is read differently"
    WRITTEN = "is stored differently by a write"
    STRANDED = "is kept in an annotation that would no longer be read"
    UNPROVEN = "is changed by a write, and no dry run shows that the old webhook does the same"


@dataclass
class SeenIn:
    """The objects that show something: how many, and the first names."""

    names: list[str] = field(default_factory=list)
    count: int = 0
    # Another program's words, which may quote the first object.
    message: str = field(default="", repr=False)

    def add(self, name: str) -> None:
        if name and name not in self.names:
            self.count += 1
            self.names += [name][: _MOST_NAMES - len(self.names)]

    def after(self, text: str) -> str:
        more = f" and {self.count - 3:,} more" if self.count > 3 else ""
        return f"{text} ({', '.join(self.names[:3])}{more})" if self.names else text


@dataclass
class FieldDifference:
    """A field of the version `to` that the two do not agree on, coming from `source`."""

    source: str
    to: str
    path: FieldPath
    effect: Effect
    accepted: bool
    # The first object that showed it, with the webhook's result and ours if both can be seen.
    example: JsonObject = field(repr=False)
    results: tuple[JsonObject, JsonObject] | None = field(repr=False)
    seen: SeenIn = field(default_factory=SeenIn)

    def __str__(self) -> str:
        return self.seen.after(f"{self.to} {format_path(self.path)} {self.effect.value}")


@dataclass
class ComparisonReport:
    """Its texts have names and paths, and never values."""

    accept: Sequence[FieldPath] = ()
    # The stored objects whose reads were compared, and the made-up ones that both converted.
    compared: int = 0
    made_up: int = 0
    found: dict[tuple[str, FieldPath, bool], FieldDifference] = field(default_factory=dict)
    # By "v1 -> v2": the objects that the webhook converts and ours does not.
    failures: dict[str, SeenIn] = field(default_factory=dict)
    # What should have been compared and was not, by problem and fix.
    gaps: dict[tuple[str, str], SeenIn] = field(default_factory=dict)
    # What no dry run could show, and no user can mend.
    limits: dict[str, SeenIn] = field(default_factory=dict)
    # A gap is for want of a right.
    is_denied: bool = False

    def differ(
        self,
        obj: JsonObject,
        to: str,
        schema: Schema,
        path: FieldPath,
        effect: Effect,
        results: tuple[JsonObject, JsonObject] | None = None,
    ) -> None:
        accepted, path = is_accepted(path, self.accept), schema.generalised(path)
        new = FieldDifference(version_of(obj), to, path, effect, accepted, obj, results)
        self.found.setdefault((to, path, accepted), new).seen.add(label_of(obj))

    def fail(self, obj: JsonObject, to: str) -> None:
        self.failures.setdefault(f"{version_of(obj)} -> {to}", SeenIn()).add(label_of(obj))

    def gap(self, problem: str, fix: str, name: str = "", message: str = "") -> None:
        self.gaps.setdefault((problem, fix), SeenIn(message=message)).add(name)

    def limit(self, text: str, name: str = "") -> None:
        self.limits.setdefault(text, SeenIn()).add(name)

    @property
    def differences(self) -> list[FieldDifference]:
        """Those that are not accepted."""
        return [each for each in self.found.values() if not each.accepted]

    def objections(self, accept_with: str, *, gaps: bool = True) -> list[ConvsvcError]:
        """Return the reasons not to change the webhook. `accept_with` is how a user accepts one."""
        reasons = []
        if shown := [str(each) for each in self.differences]:
            more = [f"and {len(shown) - _MOST_SHOWN} more"] * (len(shown) > _MOST_SHOWN)
            problem = f"the two webhooks differ: {'; '.join(shown[:_MOST_SHOWN] + more)}"
            fix = f"correct the converter, or accept a change that you mean with {accept_with}"
            reasons.append(ConvsvcError(problem, fix=fix))
        for versions, seen in self.failures.items():
            problem = seen.after(f"convsvc fails on {versions} where the other webhook does not")
            fix = "run `convsvc check --live` on a converter, or see a proxy's upstream and its CA"
            reasons.append(ConvsvcError(problem, fix=fix))
        for (problem, fix), seen in self.gaps.items() if gaps else ():
            reasons.append(ConvsvcError(seen.after(problem), fix=fix))
        return reasons

    def summary(self) -> list[str]:
        """Say in sentences how much was compared, and with which reservations."""
        objects = counted(self.compared, "stored object"), counted(self.made_up, "made-up object")
        lines = [f"Compared with the cluster's webhook on {' and '.join(objects)}."]
        if accepted := [f"{d.to} {format_path(d.path)}" for d in self.found.values() if d.accepted]:
            lines.append(f"Accepted differences: {some(accepted)}.")
        return lines + [f"{seen.after(text)}." for text, seen in self.limits.items()]


def label_of(obj: JsonObject) -> str:
    return name_of(obj) if "uid" in obj["metadata"] else MADE_UP
