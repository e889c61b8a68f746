"""A converter: every conversion between the versions of one kind."""

import re
from collections.abc import Iterable, Iterator
from typing import Self

from convsvc.engine.operation import Site
from convsvc.engine.passage import Passage
from convsvc.engine.route import Route
from convsvc.engine.run import Run
from convsvc.engine.schema import with_envelope
from convsvc.engine.steps.base import Step, caller, mistake, suggest
from convsvc.engine.steps.each import Each, check_steps
from convsvc.engine.steps.undecided import Undecided
from convsvc.engine.versions import Edge as Edge
from convsvc.engine.versions import Version as Version
from convsvc.engine.versions import edges_of, routes_from, side_schema
from convsvc.errors import ConversionError
from convsvc.kube.crd import Crd
from convsvc.kube.metadata import about, is_group
from convsvc.kube.values import JsonObject, copy, too_deep, type_name
from convsvc.text import printable


class Converter:
    """Converts the objects of one kind, `"group/Kind"`, between any two of its versions."""

    def __init__(self, name: str, *versions: Version, crd: Crd | None = None) -> None:
        self.origin = caller()
        self.name = name
        self.group, _, self.kind = str(name).partition("/")
        if not is_group(self.group) or not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", self.kind):
            raise mistake(f"{name!r} is not a group and kind such as 'example.com/Widget'")
        if not versions or not all(isinstance(version, Version) for version in versions):
            raise mistake(f"after {name!r} come its versions, oldest first: Version('v1'), ...")
        self._declared = versions
        self.versions = tuple(version.name for version in versions)
        self.edges = edges_of(versions)
        self.undecided = [step for edge in self.edges for step in _questions(edge.steps)]
        self.crd = crd
        self._risky: list[str] = []
        self._routes = self._compile()

    def __repr__(self) -> str:
        return f"<Converter {self.name} {' '.join(self.versions)}>"

    def with_crd(self, crd: Crd) -> Self:
        """Return the same steps, checked against and informed by another CRD."""
        converter = type(self)(self.name, *self._declared, crd=crd)
        converter.origin = self.origin
        return converter

    def describe_step(self, step_id: int) -> str:
        """Return the path of the step that `Run.on_step` named."""
        return self._risky[step_id] if 0 <= step_id < len(self._risky) else ""

    def _check_against(self, crd: Crd) -> None:
        if (crd.group, crd.kind) != (self.group, self.kind):
            raise mistake(f"the CRD is for {crd.group}/{crd.kind}, not {self.name}", self.origin)
        for version in self._declared:
            if version.name not in crd.raw_schemas:
                advice = suggest(version.name, crd.raw_schemas)
                raise mistake(f"the CRD has no version {version.name}; {advice}", version.origin)

    def _compile(self) -> dict[tuple[str, str], Route]:
        schemas = {}
        if self.crd is not None:
            self._check_against(self.crd)
            schemas = {name: with_envelope(self.crd.raw_schemas[name]) for name in self.versions}
            for edge in self.edges:
                ends = edge.older, edge.newer
                check_steps(edge.steps, schemas[edge.older], schemas[edge.newer], ends)
        passages = {}
        for edge in self.edges:
            sides = {v: side_schema(v, edge, self.edges, schemas) for v in (edge.older, edge.newer)}
            for source, target in ((edge.older, edge.newer), (edge.newer, edge.older)):
                up = source == edge.older
                api_versions = f"{self.group}/{source}", f"{self.group}/{target}"
                site = Site(
                    up, api_versions, sides[source], sides[target], bool(schemas), self._risky
                )
                passages[edge.newer, up] = Passage(edge.steps, site)
        routes = {}
        for source in self.versions:
            for target, way in routes_from(source, self.edges).items():
                chain = tuple(passages[edge.newer, up] for edge, up in way)
                routes[source, target] = Route(source, chain)
        return routes

    def route(self, source: str, target: str) -> Route:
        """Return the way between two versions."""
        try:
            return self._routes[source, target]
        except KeyError:
            unknown = target if source in self.versions else source
            raise ConversionError(
                f"the converter for {self.name} has no version {printable(unknown)}; "
                f"it has {', '.join(self.versions)}",
                fix="add the version to the converter",
            ) from None

    def convert(self, obj: JsonObject, to: str, run: Run | None = None) -> JsonObject:
        """Return `obj` in the version `to`, or raise ConversionError. `obj` is left as it was."""
        if not isinstance(obj, dict):
            raise ConversionError(f"expected a {self.kind}, and got {type_name(obj)}")
        group, _, source = str(obj.get("apiVersion")).rpartition("/")
        to = to.removeprefix(f"{self.group}/")
        try:
            if (group, obj.get("kind")) != (self.group, self.kind):
                raise ConversionError(f"it is not a {self.name}", fix="check apiVersion and kind")
            return self.route(source, to).follow(lambda: copy(obj), run or Run())
        except RecursionError:
            raise about(too_deep(), obj, source, to) from None
        except ConversionError as error:
            about(error, obj, source, to)
            raise


def _questions(steps: Iterable[Step]) -> Iterator[Undecided]:
    for step in steps:
        if isinstance(step, Undecided):
            yield step
        elif isinstance(step, Each):
            yield from _questions(step.steps)
