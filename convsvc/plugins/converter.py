"""A converter: every conversion between the versions of one kind."""

import os
import re
from collections.abc import Collection, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from convsvc.engine import blueprint
from convsvc.engine.graph import VersionGraph, VersionRoute
from convsvc.engine.guard.trip import GuardedKind
from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.engine.steps.base import all_steps, caller, mistake, suggest
from convsvc.engine.steps.undecided import Undecided
from convsvc.engine.versions import Version
from convsvc.errors import ConversionError, DefinitionError, render
from convsvc.kube.crd import Crd
from convsvc.kube.metadata import about, is_group
from convsvc.kube.paths import FieldPath
from convsvc.kube.review import RawObject
from convsvc.kube.values import JsonObject, copy, too_deep, type_name
from convsvc.plugins.accept import accepted_findings
from convsvc.plugins.files import objects_in, read_documents
from convsvc.plugins.syntax import describe_function
from convsvc.text import printable


class Converter:
    """Converts the objects of one kind, `"group/Kind"`, between any two of its versions.

    List the versions oldest first, each with the steps by which it differs from the one before.
    `crd` is the CRD's file, relative to the converter's own. With it, paths are checked when the
    converter loads, and the stash knows list keys, types, defaults and what would be pruned.
    `accept` lists the findings of `convsvc check` that you have seen, each as a rule and a path.
    With `"inexact spec.hold"`, the guard also admits a value there that a version shows rounded.
    """

    def __init__(
        self,
        name: str,
        *versions: Version,
        crd: str | os.PathLike[str] | Crd | None = None,
        accept: Sequence[str] = (),
    ) -> None:
        self.origin = caller()
        self.name = name
        self.group, _, self.kind = str(name).partition("/")
        if not is_group(self.group) or not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", self.kind):
            raise mistake(f"{name!r} is not a group and kind such as 'example.com/Widget'")
        if not versions or not all(isinstance(version, Version) for version in versions):
            raise mistake(f"after {name!r} come its versions, oldest first: Version('v1'), ...")
        if not isinstance(crd, str | os.PathLike | Crd | None):
            raise mistake("crd= is the path of the CRD's file, such as 'crd.yaml'")
        if isinstance(crd, str | os.PathLike):
            crd = read_crd(Path(self.origin[0] if self.origin else "").parent / crd, name)
        self.crd = crd
        self._declared = versions
        self.versions = tuple(version.name for version in versions)
        if crd is not None:
            self._check_against(crd)
        self._graph = VersionGraph(name, versions, crd.schemas if crd else {}, describe_function)
        self._graph.check_against(crd.schemas if crd else {})
        self.edges = self._graph.edges
        steps = all_steps(step for edge in self.edges for step in edge.steps)
        self.undecided = [step for step in steps if isinstance(step, Undecided)]
        self.accept = accept
        # Why it is out of date for the cluster's CRD, if it follows one.
        self.misfit: str | None = None
        neighbours = [{edge.older, edge.newer} for edge in self.edges]
        accepted, may_hang = accepted_findings(accept), bool(self._graph.step_paths)
        self.guarded = GuardedKind(name, self.versions, neighbours, crd, False, accepted, may_hang)

    def __repr__(self) -> str:
        return f"<Converter {self.name} {' '.join(self.versions)}>"

    @property
    def is_yaml(self) -> bool:
        return not (self.origin or ("",))[0].endswith(".py")

    def _check_against(self, crd: Crd) -> None:
        if (crd.group, crd.kind) != (self.group, self.kind):
            raise mistake(f"the CRD is for {crd.group}/{crd.kind}, not {self.name}", self.origin)
        for version in self._declared:
            if version.name not in crd.schemas:
                advice = suggest(version.name, crd.schemas)
                raise mistake(f"the CRD has no version {version.name}; {advice}", version.origin)

    def with_crd(self, crd: Crd) -> Self:
        """Return the same steps, checked against and informed by another CRD."""
        converter = type(self)(self.name, *self._declared, crd=crd, accept=self.accept)
        converter.origin = self.origin
        return converter

    def recovering(self, places: Collection[tuple[str, FieldPath]]) -> Self:
        """Return the same steps, with each path added to the `recover` of its version."""
        versions = [*map(shallow_copy, self._declared)]
        for version in versions:
            version.recover = version.recover + [p for name, p in places if name == version.name]
        return type(self)(self.name, *versions, crd=self.crd, accept=self.accept)

    def following(self, crd: Crd) -> Self:
        """Return the same steps with a cluster's schemas, which they need not fit.

        The API server prunes by those schemas anyway, and only with them is that stashed. A
        converter may have versions that the cluster has yet to get, or has retired.
        """
        schemas = (self.crd.schemas if self.crd else {}) | crd.schemas
        converter = shallow_copy(self)
        graph = VersionGraph(self.name, self._declared, schemas, describe_function)
        converter.crd, converter._graph, converter.misfit = crd, graph, None
        try:
            graph.check_against(crd.schemas)
        except DefinitionError as error:
            converter.misfit, graph.trusts_exact = str(error), False
        # What `keep=False` discards would look like a loss.
        lossless = all(step.lossless for edge in self.edges for step in all_steps(edge.steps))
        converter.guarded = replace(
            self.guarded,
            versions=[version for version in self.versions if version in crd.schemas],
            crd=crd,
            follows_cluster=True,
            may_lose=lossless and not graph.trusts_exact,
        )
        for version in (version for version in crd.schemas if version not in self.versions):
            converter.misfit = render(f"the converter has no version {version}", "add it there")
        return converter

    def blueprint(self) -> bytes:
        """Return the steps and schemas as data, or nothing if other code may take part."""
        is_plain = type(self) is Converter and vars(self).keys().isdisjoint(vars(Converter))
        return blueprint.write(self._graph) if is_plain else b""

    def describe_step(self, step_id: int) -> str:
        """Return the path of the step that `ConvertOptions.on_step` named."""
        paths = self._graph.step_paths
        return paths[step_id] if 0 <= step_id < len(paths) else ""

    def _route(self, source: str, target: str) -> VersionRoute:
        try:
            return self._graph.routes[source, target]
        except KeyError:
            unknown = target if source in self.versions else source
            problem = f"the converter for {self.name} has no version {printable(unknown)}"
            has, fix = ", ".join(self.versions), "add the version to the converter"
            raise ConversionError(f"{problem}; it has {has}", fix=fix) from None

    def convert(
        self,
        obj: JsonObject,
        to: str,
        options: ConvertOptions | None = None,
        stats: ConvertStats | None = None,
    ) -> JsonObject:
        """Return `obj` in the version `to`, or raise ConversionError. `obj` is left as it was."""
        if not isinstance(obj, dict):
            raise ConversionError(f"expected a {self.kind}, and got {type_name(obj)}")
        group, _, source = str(obj.get("apiVersion")).rpartition("/")
        to = to.removeprefix(f"{self.group}/")
        try:
            if (group, obj.get("kind")) != (self.group, self.kind):
                fix = "check apiVersion and kind"
                raise ConversionError(f"its kind is not {self.name}", fix=fix)
            route, load = self._route(source, to), partial(copy, obj)
            options, stats = options or ConvertOptions(), stats or ConvertStats()
            result = self._graph.follow(route, load, options, stats)
            return copy(result)  # type: ignore[no-any-return]
        except RecursionError:
            raise about(too_deep(), obj, source, to) from None
        except UnicodeEncodeError:
            raise about(ConversionError("it holds a lone surrogate"), obj, source, to) from None
        except ConversionError as error:
            about(error, obj, source, to)
            raise

    def convert_raw(
        self, source: RawObject, to: str, options: ConvertOptions, stats: ConvertStats
    ) -> bytes:
        """Convert an object of a review, leaving undecoded what the conversion does not read."""
        try:
            route = self._route(source.version, to)
            return self._graph.follow_raw(route, source.fields, options, stats)
        except RecursionError:
            raise about(too_deep(), source.identity(), source.version, to) from None
        except ConversionError as error:
            about(error, source.identity(), source.version, to)
            raise


def read_crd(path: Path, name: str) -> Crd:
    """Read the CRD for `"group/Kind"` from a file, which may hold other documents too."""
    if not path.is_file():
        raise mistake(f"there is no CRD file {path}; crd= is relative to the converter's file")
    documents = [one for one in objects_in(read_documents(path)) if isinstance(one, dict)]
    try:
        crds = [Crd.parse(d) for d in documents if d.get("kind") == "CustomResourceDefinition"]
    except DefinitionError as error:
        raise DefinitionError(error.problem, file=str(path)) from None
    if not crds:
        raise mistake(f"{path} holds no CustomResourceDefinition")
    return next((crd for crd in crds if f"{crd.group}/{crd.kind}" == name), crds[0])
