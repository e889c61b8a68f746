"""What a kustomization does to the objects that it renders: which it selects, and at which paths.

kustomize reads its keys in any case. A part that is malformed renders nothing, and is passed over.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from convsvc.errors import DefinitionError
from convsvc.kube.paths import EACH, FieldPath
from convsvc.kube.values import Json, JsonObject, descendants
from convsvc.plugins.files import objects_in, parse_documents, read_text

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# Folders of transformers within each other. This ends a cycle.
_DEEPEST = 4
FLUX = "kustomize.toolkit.fluxcd.io/"
NAME, NAMESPACE = ("metadata", "name"), ("metadata", "namespace")
AFFIX = "a name prefix or suffix"
_GENERATOR_KEYS = ("configMapGenerator", "secretGenerator")
_PATCH_KEYS = ("patches", "patchesStrategicMerge", "patchesJson6902")
# One key of a replacement's or a var's path: in brackets, or up to a dot with no backslash.
_DOTTED_KEY = re.compile(r"\[([^\]]*)\]|((?:\\\.|[^.\[])+)")
_REMOTE = re.compile(r"(git::)?(\w+://|[\w.-]+@[\w.-]+[:/]|github\.com[:/])")
_SELECTOR_KEY = re.compile(r"[\w./-]+")


class ObjectSelector(NamedTuple):
    """Each part is a pattern for the whole text, and an empty one selects everything."""

    group: str = ""
    version: str = ""
    kind: str = ""
    name: str = ""


class Use(NamedTuple):
    """One patch, replacement or other setting of a kustomization."""

    # The kustomization or transformer that has the selector, and the file that has the paths.
    owner: Path
    file: Path
    # Such as "a patch".
    what: str
    selector: ObjectSelector
    # The paths that it reads or writes.
    paths: Sequence[FieldPath] = ()
    # A strategic merge patch, and whether its own apiVersion, kind and name select its object.
    merge: JsonObject | None = None
    selects_itself: bool = False
    # It sets container images wherever they are, puts `file` into a ConfigMap or a Secret, or
    # is beyond our reading.
    special: Literal["", "images", "embeds", "opaque"] = ""


def field(value: Json, name: str) -> Json:
    items = value.items() if isinstance(value, dict) else ()
    return next((child for key, child in items if key.lower() == name.lower()), None)


def entries(value: Json, name: str) -> list[Json]:
    return found if isinstance(found := field(value, name), list) else []


def _text(value: Json, name: str) -> str:
    return found if isinstance(found := field(value, name), str) else ""


def selector_of(target: Json) -> ObjectSelector:
    group, _, version = _text(target, "apiVersion").rpartition("/")
    name = _text(target, "name") or _text(field(target, "metadata"), "name")
    group, version = _text(target, "group") or group, _text(target, "version") or version
    return ObjectSelector(group, version, _text(target, "kind"), name)


def _selected_paths(target: Json) -> list[FieldPath]:
    """Return the labels and annotations that a selector may read."""
    return [
        ("metadata", f"{section}s", key)
        for section in ("label", "annotation")
        for key in _SELECTOR_KEY.findall(_text(target, f"{section}Selector"))
    ]


def _read(owner: Path, source: Json, *, inline: bool | None = None) -> tuple[Path, str, list[Json]]:
    """Return the file, text and documents of a source, which is a file's name or the text."""
    if not isinstance(source, str):
        return owner, "", []
    inline = bool(re.search(r"\n|:\s|^\s*[\[{]", source)) if inline is None else inline
    file = owner if inline else owner.parent / source
    try:
        text = source if inline else read_text(file)
        return file, text, parse_documents(text, str(file))
    except (DefinitionError, ValueError):
        return file, "", []


def uses_in(kustomization: Json, file: Path) -> Iterator[Use]:
    for key in _PATCH_KEYS:
        for patch in entries(kustomization, key):
            yield from _patch(patch, file)
    for replacement in entries(kustomization, "replacements"):
        yield from _replacements(replacement, file)
    for var in entries(kustomization, "vars"):
        path = _dotted(_text(field(var, "fieldRef"), "fieldPath") or "metadata.name")
        yield Use(file, file, "a var", selector_of(field(var, "objRef")), [path])
    yield from _metadata(field(kustomization, "commonLabels"), "labels", file)
    yield from _metadata(field(kustomization, "commonAnnotations"), "annotations", file)
    for labels in entries(kustomization, "labels"):
        yield from _metadata(field(labels, "pairs"), "labels", file)
        yield from _field_specs(field(labels, "fields"), file)
    if _text(kustomization, "namespace") or _text(kustomization, "targetNamespace"):
        yield Use(file, file, "a namespace", ObjectSelector(), [NAMESPACE])
    if _text(kustomization, "namePrefix") or _text(kustomization, "nameSuffix"):
        yield Use(file, file, AFFIX, ObjectSelector(), [NAME])
    if entries(kustomization, "images") or entries(kustomization, "imageTags"):
        yield Use(file, file, "`images`", ObjectSelector(), special="images")
    if any(map(_is_remote, entries(kustomization, "components"))):
        yield Use(file, file, "a remote component", ObjectSelector(), special="opaque")
    for name in entries(kustomization, "transformers"):
        for source, document in _plugins(name, file):
            yield from _transformer(document, source, file)
    generators = [one for key in _GENERATOR_KEYS for one in entries(kustomization, key)]
    for name in entries(kustomization, "generators"):
        generators += (document for _, document in _plugins(name, file))
    for name in (name for one in generators for name in entries(one, "files")):
        source = file.parent / str(name).rpartition("=")[2]
        yield Use(file, source, "a generator", ObjectSelector(), special="embeds")


def deployment_uses(document: Json, file: Path) -> Iterator[Use]:
    """Read the settings that Flux or Argo CD lays over a tree, if `document` has any."""
    found = [value for path, value in descendants(document) if path[-1] == "kustomize"]
    if _text(document, "apiVersion").startswith(FLUX):
        found.append(spec := field(document, "spec"))
        for section in ("labels", "annotations"):
            yield from _metadata(field(field(spec, "commonMetadata"), section), section, file)
    for settings in found:
        yield from uses_in(settings, file)


def inherited_uses(kustomization: Json, file: Path) -> Iterator[Use]:
    """Yield the settings that also hold in each kustomization which includes this one."""
    for name in entries(kustomization, "configurations"):
        source, _, documents = _read(file, name, inline=False)
        yield from _field_specs(documents, source)
    for name in [*entries(kustomization, "crds"), field(field(kustomization, "openapi"), "path")]:
        source, text, _ = _read(file, name, inline=False)
        # A schema is for one version, and tells kustomize how lists merge and what refers to what.
        if kinds := "|".join(dict.fromkeys(re.findall(r"\b[A-Z][A-Za-z0-9]*\b", text))):
            yield Use(file, source, "a schema", ObjectSelector(kind=kinds), special="opaque")


def _patch(patch: Json, owner: Path) -> Iterator[Use]:
    """Read a patch: its text or file's name, or an object that has either and may have a target."""
    if isinstance(patch, str):
        file, _, documents = _read(owner, patch)
    elif text := _text(patch, "patch") or _text(patch, "jsonOp"):
        file, _, documents = _read(owner, text, inline=True)
    else:
        file, _, documents = _read(owner, _text(patch, "path"), inline=False)
    target = field(patch, "target")
    selector, read = selector_of(target), _selected_paths(target)
    # An object that gets another kind keeps its apiVersion, and so its fields' old places.
    version: list[FieldPath] = [("apiVersion",)]
    read += version if field(field(patch, "options"), "allowKindChange") else []
    for document in documents:
        if isinstance(document, list):
            pointers = (
                _text(op, end)
                for op in document
                for end in ("path", "from")
                if field(op, end) is not None
            )
            paths = [*map(_pointed, pointers), *read]
            paths += version if ("kind",) in paths else []
            yield Use(owner, file, "a JSON patch", selector, paths)
            continue
        for merge in (one for one in objects_in([document]) if isinstance(one, dict)):
            own = target is None
            yield Use(
                owner, file, "a patch", selector_of(merge) if own else selector, read, merge, own
            )


def _pointed(pointer: str) -> FieldPath:
    return tuple(key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])


def _dotted(text: str) -> FieldPath:
    keys = (inner or key.replace("\\.", ".") for inner, key in _DOTTED_KEY.findall(text))
    return tuple(EACH if key == "*" else key for key in keys)


def _replacements(replacement: Json, owner: Path) -> Iterator[Use]:
    file, found = owner, [replacement]
    if name := _text(replacement, "path"):
        file, _, documents = _read(owner, name, inline=False)
        found = [one for each in documents for one in (each if isinstance(each, list) else [each])]
    for one in found:
        if source := field(one, "source"):
            path = _dotted(_text(source, "fieldPath") or "metadata.name")
            yield Use(file, file, "a replacement", selector_of(source), [path])
        for target in entries(one, "targets"):
            names = [name for name in entries(target, "fieldPaths") if isinstance(name, str)]
            select = field(target, "select")
            paths = [*map(_dotted, names), *_selected_paths(select)]
            yield Use(file, file, "a replacement", selector_of(select), paths)
            for reject in entries(target, "reject"):
                yield Use(file, file, "a replacement", selector_of(reject), _selected_paths(reject))


def _metadata(pairs: Json, section: str, file: Path) -> Iterator[Use]:
    if isinstance(pairs, dict):
        paths = [("metadata", section, key) for key in pairs]
        yield Use(file, file, f"a setting of {section}", ObjectSelector(), paths)


def _field_specs(configuration: Json, file: Path) -> Iterator[Use]:
    """Yield each part of a transformer's configuration that names a kind or a path."""
    for _, spec in descendants(configuration):
        if (text := _text(spec, "path")) or entries(spec, "fieldSpecs"):
            keys = (key.removesuffix("[]") for key in re.split(r"(?<!\\)/", text) if key)
            path = tuple(key.replace("\\/", "/") for key in keys)
            # Such a setting adds one key to these maps, and leaves the others as they are.
            adds_key = path in ((), ("metadata", "labels"), ("metadata", "annotations"))
            yield Use(file, file, "a field spec", selector_of(spec), [] if adds_key else [path])


def _plugins(source: Json, owner: Path, depth: int = 0) -> Iterator[tuple[Path, Json]]:
    """Yield each transformer or generator that `owner` lists, or None for one beyond reading."""
    file, _, documents = _read(owner, source)
    yield from ((file, document) for document in documents)
    if documents or depth == _DEEPEST:
        return
    if _is_remote(source):
        yield owner, None
    # A folder stands for the plugins that its own kustomization renders.
    for name in FILE_NAMES:
        inner, _, listed = _read(file / name, name, inline=False)
        for settings in (one for one in listed if isinstance(one, dict)):
            if {key.lower() for key in settings} - {"apiversion", "kind", "resources"}:
                yield inner, None
            for part in entries(settings, "resources"):
                yield from _plugins(part, inner, depth + 1)


def _is_remote(source: Json) -> bool:
    return isinstance(source, str) and bool(_REMOTE.match(source))


def _transformer(document: Json, file: Path, home: Path) -> Iterator[Use]:
    """Read a transformer in `file`. Its own paths start at the kustomization `home`."""
    kind, builtin = _text(document, "kind"), _text(document, "apiVersion") == "builtin"
    uses: list[Use] = []
    if not builtin or kind == "ValueAddTransformer":
        uses.append(Use(file, file, "a plugin", ObjectSelector(), special="opaque"))
    elif kind == "PatchStrategicMergeTransformer":
        for patch in [*entries(document, "paths"), {"patch": _text(document, "patches")}]:
            uses += _patch(patch, home)
    elif kind.startswith("Patch"):
        uses += _patch(document, home)
    elif kind == "ReplacementTransformer":
        for replacement in entries(document, "replacements"):
            uses += _replacements(replacement, home)
    else:
        uses += _field_specs(document, file)
        for section in ("labels", "annotations"):
            uses += _metadata(field(document, section), section, file)
        if kind == "ImageTagTransformer":
            uses.append(Use(file, file, "`images`", ObjectSelector(), special="images"))
    for use in uses:
        yield use._replace(owner=file, file=file if use.file == home else use.file)
