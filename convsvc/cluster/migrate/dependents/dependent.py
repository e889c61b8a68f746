"""One thing that still needs an old version."""

from typing import Literal, NamedTuple, TypeAlias

from convsvc.kube.crd import Crd


class Dependent(NamedTuple):
    """`name` and `problem` make one sentence. Capitals in `command` are for the user to fill in."""

    type: Literal["ownerReference", "helmRelease", "admission", "lastApplied", "unchecked"]
    name: str
    problem: str
    command: str


class Retirement(NamedTuple):
    """The versions of a CRD that go, and the one to use instead."""

    crd: Crd
    going: frozenset[str]
    target: str

    def version_in(self, reference: object) -> str | None:
        """Return the version that an object or a reference has, if it is one that goes."""
        if not isinstance(reference, dict) or reference.get("kind") != self.crd.kind:
            return None
        group, _, version = str(reference.get("apiVersion")).partition("/")
        return version if group == self.crd.group and version in self.going else None


# The name of a CRD, and one of its dependents.
Found: TypeAlias = tuple[str, Dependent]
