"""Whether a kustomize tree renders the same objects once its files have been converted.

A patch is part of an object, so no converter may run on it. It is rewritten only where its fields
stay or just move. Whatever else would change its meaning is left to a person.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from convsvc.authoring.convert.kustomizations import Kustomization, KustomizeTree, real
from convsvc.authoring.convert.merge import has_directive, merged, moves_fields, patched_paths
from convsvc.authoring.convert.reach import Reach
from convsvc.authoring.convert.target import ObjectChange, TargetVersion
from convsvc.authoring.convert.uses import (
    AFFIX,
    NAME,
    NAMESPACE,
    ObjectSelector,
    Use,
    deployment_uses,
    entries,
    field,
    selector_of,
)
from convsvc.engine.stash.sent import stash_of, with_stash
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import version_of
from convsvc.kube.paths import FieldPath, format_path
from convsvc.kube.patterns import matches
from convsvc.kube.values import ABSENT, Json, JsonObject, descendants, same, value_at, with_value
from convsvc.plugins.converter import Converter
from convsvc.plugins.files import objects_in, read_documents

_PLAIN_NAME = re.compile(r"[\w:-]+")


class _Scope:
    """The objects that a kustomization's settings reach, as far as they have a converter."""

    def __init__(self, objects: Sequence[ObjectChange], layers: Sequence[Kustomization]) -> None:
        self.objects = objects
        self._by_name: dict[str, list[ObjectChange]] = defaultdict(list)
        for one in objects:
            self._by_name[selector_of(one.before).name].append(one)
        # A selector may have an object's name from any layer.
        self._affixed = any(use.what == AFFIX for one in layers for use in one.uses)
        self._renamed = any(
            entries(one.document, "transformers")
            or any(NAME in use.paths and use.what not in ("a var", AFFIX) for use in one.uses)
            or any(field(patch, "options") for patch in entries(one.document, "patches"))
            for one in layers
        )

    def named(self, use: Use) -> Sequence[ObjectChange]:
        """Return the objects that `use` may select by name. Namespaces and labels select fewer."""
        pattern = use.selector.name
        plain = use.selects_itself or _PLAIN_NAME.fullmatch(pattern)
        if not pattern or self._renamed or (self._affixed and not plain):
            return self.objects
        if self._affixed:
            ends = range(len(pattern) + 1)
            names: Iterable[str] = dict.fromkeys(pattern[a:b] for b in ends for a in range(b))
        else:
            names = [pattern] if plain else (n for n in self._by_name if _fits(pattern, n))
        return [one for name in names for one in self._by_name.get(name, ())]


def _fits(pattern: str, text: str) -> bool:
    return pattern in ("", text) or matches(f"^(?:{pattern})$", text)


def _selects(selector: ObjectSelector, obj: JsonObject) -> bool:
    group, _, version = obj["apiVersion"].rpartition("/")
    return all(map(_fits, selector, (group, version, obj["kind"])))


class PatchReview:
    """Call `place` with the converted objects, `rewrite` on each patch, and then `problems`."""

    def __init__(self, files: Sequence[Path], target: TargetVersion) -> None:
        self._tree, self._target = KustomizeTree(files), target
        self._files = set(map(real, files))
        uses = [use for one in self._tree.found for use in one.uses + one.inherited]
        self.patch_files = {real(use.file) for use in uses if use.merge and use.file != use.owner}
        self.own_files = {real(one.file) for one in self._tree.found}
        self.own_files |= {real(use.owner) for use in uses}
        self._placed: list[tuple[Use, _Scope]] = []
        self._of_patch: dict[tuple[Path, str], list[tuple[Use, _Scope]]] = defaultdict(list)
        self._rewritten: dict[tuple[Path, str], JsonObject] = {}
        self._resources: set[Path] = set()
        self._reach = cache(Reach)

    def place(
        self, objects: Mapping[Path, Sequence[ObjectChange]], others: Iterable[tuple[Path, Json]]
    ) -> None:
        """Take the objects of each file, and the documents that may be for Flux or Argo CD."""
        tree = self._tree
        objects_of = cache(lambda file: objects.get(file) or self._unchanged(file))
        everything = _Scope([one for some in objects.values() for one in some], tree.found)
        included = {part for one in tree.found for part in one.parts}
        for top in tree.found:
            uses = [use for one in tree.below(top, components_only=True) for use in one.uses]
            uses += (use for one in tree.below(top) for use in one.inherited)
            resources = [*tree.resources(top)]
            self._resources.update(resources)
            if top.is_component and real(top.file.parent) in included:
                continue
            if top.is_component and real(top.file) in self._files:
                scope = everything  # Whatever includes it is out of sight.
            elif not self._files.isdisjoint([*resources, *(real(use.file) for use in uses)]):
                scope = _Scope([o for file in resources for o in objects_of(file)], tree.below(top))
            else:
                continue
            self._placed += [(use, scope) for use in uses]
        for file, document in [*others, *tree.deployments(self._files)]:
            for one in objects_in([document]):
                self._placed += [(use, everything) for use in deployment_uses(one, file)]
        for use, scope in self._placed:
            if use.merge:
                self._of_patch[_key(use.file, use.merge)].append((use, scope))

    def _unchanged(self, file: Path) -> list[ObjectChange]:
        with suppress(ConvsvcError):  # kustomize cannot render it either.
            found = objects_in(read_documents(file)) if file.is_file() else ()
            return [ObjectChange(one, one) for one in found if self._target.converter_of(one)]
        return []

    def rewrite(self, file: Path, patch: JsonObject) -> JsonObject | None:
        """Return a patch in the target version, or None if it cannot follow its objects there."""
        placed = self._of_patch[_key(file, patch)]
        result = self._carried(patch)
        follows = placed and all(self._follows(*one) for one in placed)
        if not (follows and isinstance(result, dict)):
            return None
        # With a target, the patch may also reach objects that are out of sight and unconverted.
        if any(not use.selects_itself for use, _ in placed) and moves_fields(patch, result):
            return None
        self._rewritten[_key(file, patch)] = result
        return result

    def _follows(self, use: Use, scope: _Scope) -> bool:
        """Tell whether a patch is for an object that is in the target version afterwards."""
        selector = use.selector._replace(version="")
        afters = (one.after for one in scope.named(use) if _selects(selector, one.after))
        return any(version_of(after) == self._target.version for after in afters)

    def _carried(self, patch: JsonObject) -> JsonObject | FieldPath:
        """Return the patch with its fields in their new places, or a path that has none."""
        converter, to = self._target.converter_of(patch), self._target.version
        if converter is None or not {version_of(patch), to} <= {*converter.versions}:
            return ("apiVersion",)
        reach = self._reach(converter, version_of(patch), to)
        moved: dict[FieldPath, FieldPath] = {}
        for path in patched_paths(patch):
            value, there = value_at(patch, path), reach.destination(path)
            # A null deletes, and leaves behind the parent that a move would have removed.
            if there is None or (there != path and (value is None or has_directive(value))):
                return path
            moved |= {path: there} if there != path else {}
        result = {**patch, "apiVersion": f"{converter.group}/{to}"}
        for path in moved:
            result = with_value(result, path, ABSENT)
            while len(path := path[:-1]) > 1 and value_at(result, path) == {}:
                result = with_value(result, path, ABSENT)
        for path, there in moved.items():
            result = with_value(result, there, value_at(patch, path))
        return result

    def problems(self, changed: set[Path]) -> list[tuple[Path, str]]:
        """Return each file that needs a person, and why. `changed` has the rewritten files."""
        found = [problem for one in self._placed for problem in self._problems(*one, changed)]
        twice = sorted(changed & self.patch_files & self._resources)
        found += [(file, "it is both a patch and a resource") for file in twice]
        for one in self._tree.found:
            if one.error and any(one.file.parent in file.parents for file in changed):
                found.append((one.file, f"it cannot be read: {one.error.problem}"))
        return found

    def stale_targets(self) -> Iterator[tuple[Path, str]]:
        """Yield each selector that misses its objects only by its version."""
        for use, scope in self._placed:
            selector = use.selector
            is_own_file = use.selects_itself and use.file != use.owner  # That file is reported.
            if is_own_file or _fits(selector.version, self._target.version):
                continue
            afters = (one.after for one in scope.named(use))
            if self._follows(use, scope) and not any(_selects(selector, one) for one in afters):
                yield use.owner, f"{use.what} is for {selector.version}, and selects nothing"

    def _problems(self, use: Use, scope: _Scope, changed: set[Path]) -> Iterator[tuple[Path, str]]:
        if use.special == "embeds":
            if real(use.file) in changed:
                yield use.owner, f"{use.what} renders the text of {os.path.relpath(use.file)}"
            return
        to = self._target.version
        new = self._rewritten.get(_key(use.file, use.merge), use.merge) if use.merge else None
        stays = use.selects_itself and new is use.merge and self._target.is_outdated(new)
        at = self._carried(new) if new and stays and self._follows(use, scope) else None
        if isinstance(at, tuple):
            yield use.file, f"{use.what} sets {format_path(at)}, which {to} holds differently"
            return
        selector = selector_of(new) if use.selects_itself else use.selector
        candidates = scope.named(use)
        # kustomize refuses a patch that selects no object, so that tree rendered nothing so far.
        if use.selects_itself and not any(_selects(use.selector, one.before) for one in candidates):
            return
        for one in candidates:
            before, after = _selects(use.selector, one.before), _selects(selector, one.after)
            label = f"{one.before['kind']} {selector_of(one.before).name}"
            if before != after:
                how = "no longer select" if before else "begin to select"
                file = use.file if use.selects_itself else use.owner
                yield file, f"{use.what} would {how} {label}, because of its version"
                return
            if before and one.after is not one.before and (harm := self._harm(use, new, one)):
                yield use.file, f"{use.what} would act differently on {label} in {to}{harm}"
                return

    def _harm(self, use: Use, new: JsonObject | None, change: ObjectChange) -> str:
        """Return the end of a sentence if `use` does not do the same to the converted object."""
        before, after = change
        if use.special == "opaque":
            return ", for all that can be told"
        if use.special == "images":
            return ", at its containers" if _images(before) != _images(after) else ""
        converter = self._target.converter_of(before)
        assert converter
        reach = self._reach(converter, version_of(before), version_of(after))
        unmoved = use.merge and new and not moves_fields(use.merge, new)
        for path in [*use.paths, *(patched_paths(use.merge or {}) if unmoved else ())]:
            kept = same(value_at(before, path), value_at(after, path))
            if (
                reach.destination(path) != path
                or not kept
                or not (new or _parent_stays(path, change, reach))
            ):
                return f", at {format_path(path) or 'the whole object'}"
        # No step changes a name or a namespace, but a function may copy one into a field.
        for path in (NAME, NAMESPACE) if reach.reads_all else ():
            renamed = (with_value(one, path, "another") for one in change)
            if path in use.paths and not self._converts(converter, *renamed):
                return f", since a step reads {format_path(path)}"
        if not (use.merge and new) or use.merge.get("$patch") == "delete":
            return ""
        # A patch can also make a parent, which then gets a default, or which a move must keep.
        if self._converts(converter, merged(before, use.merge), merged(after, new)):
            return ""
        return ", since the patched object converts to something else"

    def _converts(self, converter: Converter, before: JsonObject, after: JsonObject) -> bool:
        try:
            meant = self._target.result(converter, before)
        except ConvsvcError:
            return False
        same_keys = stash_of(meant).keys() == stash_of(after).keys()
        return same_keys and same(with_stash(meant, {}), with_stash(after, {}))


def _parent_stays(path: FieldPath, change: ObjectChange, reach: Reach) -> bool:
    """A JSON patch fails if the parent has gone, and a replacement can make one that steps fill."""
    parent = path[:-1]
    had, has = (value_at(one, parent) is not ABSENT for one in change)
    return has if had else path[0] == "metadata" or reach.destination(parent) == parent


def _key(file: Path, patch: JsonObject) -> tuple[Path, str]:
    return real(file), json.dumps(patch, sort_keys=True)


def _images(obj: JsonObject) -> list[str]:
    """Return the images that kustomize finds: those of containers, at any depth."""
    ends = {(name, "image") for name in ("containers", "initContainers")}
    return sorted(str(value) for path, value in descendants(obj) if path[-3::2] in ends)
