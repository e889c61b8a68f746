"""A converter's versions: a tree, in which each edge has the steps between two of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from convsvc.engine.steps.base import Step, caller, mistake, read_path, suggest
from convsvc.errors import DefinitionError, UsageError
from convsvc.kube.paths import EACH, FieldPath


class Version:
    """A version of the CRD, and how it differs from the one before it (or from `after`).

    `recover` lists paths of this version, such as `spec.heat` or `spec.ports[].tls`. A value that
    an earlier revision of the converter stashed for one of them is restored, although the other
    version can now show it.
    """

    def __init__(
        self, name: str, *steps: Step, after: str | None = None, recover: Sequence[str] = ()
    ) -> None:
        self.origin = caller()
        if not isinstance(name, str) or not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise mistake(f"{name!r} is not a version name such as 'v1' or 'v2beta1'")
        for step in steps:
            if not isinstance(step, Step):
                advice = "put * before a list of steps" if isinstance(step, list | tuple) else ""
                raise mistake(
                    f"Version({name!r}) was given a {type(step).__name__}, not a step; "
                    f"{advice or 'call a function such as move(...)'}"
                )
        self.name = name
        self.steps = steps
        self.after = after
        if not isinstance(recover, list | tuple):
            raise mistake(
                f"recover= of Version({name!r}) is a list of paths, such as ['spec.size']"
            )
        self.recover = [read_field_path(text, "recover=") for text in recover]


def read_field_path(text: str, argument: str) -> FieldPath:
    """Read a path in which `[]` stands for each item of a list or value of a map."""
    path: FieldPath = ()
    for number, part in enumerate(re.split(r'\[\]\.?(?=(?:[^"]*"[^"]*")*[^"]*$)', str(text))):
        path += (EACH,) * bool(number) + read_path(part)
    if not path or path[0] in (EACH, "apiVersion", "kind") or path == ("metadata",):
        raise mistake(
            f"{argument} cannot name {text!r}; give the path of a field, such as 'spec.size'"
        )
    return path


def read_flag_paths(texts: Sequence[str], flag: str) -> list[FieldPath]:
    """Read the paths given to a flag, where a bad one is no converter's mistake."""
    try:
        return [read_field_path(text, flag) for text in texts]
    except DefinitionError as error:
        raise UsageError(error.problem) from None


@dataclass(frozen=True, eq=False)
class Edge:
    older: str
    newer: str
    steps: tuple[Step, ...]


def edges_of(versions: Sequence[Version]) -> list[Edge]:
    """Link each version to the one that it comes after."""
    names = [versions[0].name]
    if versions[0].steps or versions[0].after is not None:
        raise mistake(
            f"{names[0]} is the first version, so there is none for it to differ from; "
            "put the steps in the newer version",
            versions[0].origin,
        )
    edges = []
    for version in versions[1:]:
        older = names[-1] if version.after is None else version.after
        if version.name in names:
            raise mistake(f"the version {version.name} is listed twice", version.origin)
        if older not in names:
            problem = f"after={older!r} is no version listed before {version.name}"
            raise mistake(f"{problem}; {suggest(str(older), names)}", version.origin)
        for step in version.steps:
            step.check_top_level()
        edges.append(Edge(older, version.name, version.steps))
        names.append(version.name)
    return edges


def routes_from(start: str, edges: Sequence[Edge]) -> dict[str, list[tuple[Edge, bool]]]:
    """Return the edges that lead to each version, each with True if taken from older to newer."""
    routes: dict[str, list[tuple[Edge, bool]]] = {start: []}
    waiting = [start]
    for here in waiting:
        for edge in edges:
            there = {edge.older: edge.newer, edge.newer: edge.older}.get(here)
            if there is not None and there not in routes:
                routes[there] = [*routes[here], (edge, here == edge.older)]
                waiting.append(there)
    return routes
