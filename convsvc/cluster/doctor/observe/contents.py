"""What a CRD's stored objects show, when each is read in every served version."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from convsvc.cluster.annotations import annotations_of
from convsvc.cluster.trials import FieldFaults
from convsvc.engine.stash.contents import values_of
from convsvc.engine.stash.format import QUARANTINE_LABEL
from convsvc.kube.crd import Crd, name_of
from convsvc.kube.paths import FieldPath
from convsvc.kube.pruning import is_default
from convsvc.kube.schema import ENVELOPE, Schema
from convsvc.kube.values import Json, JsonObject, descendants

# The API server gives this manager all fields of an object that has no managedFields at an apply.
UNKNOWN_OWNER = "before-first-apply"
# Objects kept for dry runs. Only one that has a field which no earlier one had is kept.
_MOST_SAMPLES = 10
_WORD = re.compile(r"[^\W_]+")

# One object, by the version in which it was read.
Forms = dict[str, JsonObject]


class StoredContents:
    """Keeps names and paths, and a few whole objects."""

    def __init__(self, crd: Crd, accepted: Sequence[FieldPath]) -> None:
        self._crd = crd
        self.fields = FieldFaults(accepted)
        self.stranded: dict[str, list[str]] = {}
        # By version.
        self.quarantined: dict[str, list[JsonObject]] = defaultdict(list)
        self.emptied: Counter[str] = Counter()
        # How many objects have something in `spec`, in any version.
        self.filled = 0
        # The metadata of objects whose managedFields were lost.
        self.unowned: list[JsonObject] = []
        self.samples: list[Forms] = []
        self._sampled: set[tuple[str, FieldPath]] = set()

    def add(self, forms: Forms) -> None:
        crd, obj = self._crd, next(iter(forms.values()))
        self.add_stashes(forms)
        shape, faulty = set(), False
        for version, form in forms.items():
            schema = crd.schemas[version]
            for path in schema.mistyped(form):
                self.fields.note(self.fields.mistyped, crd, version, path, name_of(obj))
                faulty = True
            if QUARANTINE_LABEL in form["metadata"].get("labels", {}):
                self.quarantined[version].append({"metadata": _names(form)})
                faulty = True
            shape |= {(version, schema.without_keys(path)) for path in _set_fields(form, schema)}
        if with_spec := {version for version, path in shape if path[0] == "spec"}:
            self.filled += 1
            self.emptied.update(forms.keys() - with_spec)
        # An object that was created with no field has no managedFields either, even once it has a
        # status, or the webhook's defaults in some version.
        was_filled = {version for version, path in shape if path[0] != "status"} == forms.keys()
        managers = [entry.get("manager") for entry in obj["metadata"].get("managedFields", [])]
        if UNKNOWN_OWNER in managers or (was_filled and not managers):
            self.unowned.append({"metadata": _names(obj), "managers": managers})
        settled = len({form["metadata"]["resourceVersion"] for form in forms.values()}) == 1
        if settled and not faulty and shape - self._sampled and len(self.samples) < _MOST_SAMPLES:
            self.samples.append(forms)
            self._sampled |= shape

    def add_stashes(self, forms: Forms) -> None:
        """Note the stashed values that no version shows. Only each form's metadata is needed."""
        crd, name = self._crd, name_of(next(iter(forms.values())))
        kind = f"{crd.group}/{crd.kind}"
        held = {version: values_of(annotations_of(form), kind) for version, form in forms.items()}
        for version, path in (each for own in held for each in held[own] if each[0] == own):
            self.fields.note(self.stranded, crd, version, path, name)
        # A version in the middle of a converter also keeps the fields of the versions beyond it.
        for version in {version for version, _ in set.intersection(*held.values())}:
            if version not in crd.schemas:
                self.stranded.setdefault(f"{version}, which the CRD no longer has", []).append(name)


def without_values(message: str, crd: Crd, obj: JsonObject) -> str:
    """Blank each word of a webhook's message that is in one of the object's values or map keys."""
    metadata = obj["metadata"]
    content = [{k: v for k, v in obj.items() if k not in ENVELOPE}]
    content += [metadata.get("labels", {}), metadata.get("annotations", {})]
    texts = (
        str(text)
        for path, value in descendants(content)
        for text in (path[-1], value)
        if not isinstance(text, dict | list)
    )
    fields = (str(path[-1]) for schema in crd.schemas.values() for path, _ in schema.walk())
    public = " ".join([*fields, *crd.schemas, crd.group, crd.kind, name_of(obj)])
    hidden = set(_WORD.findall(" ".join(texts).lower())) - set(_WORD.findall(public.lower()))
    # A parser's error quotes the part of a value at which it stopped.
    message = re.sub(r"""(?<!\w)(["'`])(?:\\.|(?!\1).)*\1""", r"\1...\1", message)
    return _WORD.sub(lambda word: "..." if word[0].lower() in hidden else word[0], message)


def _set_fields(obj: JsonObject, schema: Schema) -> Iterator[FieldPath]:
    content: Json = {name: value for name, value in obj.items() if name not in ENVELOPE}
    for path, value in descendants(content):
        if not isinstance(value, dict | list) and not is_default(value, schema.known_at(path)):
            yield path


def _names(obj: JsonObject) -> JsonObject:
    return {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
