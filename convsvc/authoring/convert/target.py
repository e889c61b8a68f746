"""Converting one object to the version that was asked for, as the service would."""

import difflib
import json
from dataclasses import dataclass, field

from convsvc.authoring.check.simulator import stash_of
from convsvc.engine.raw import convert_raw
from convsvc.engine.run import Run
from convsvc.engine.stash.format import STASH, paths_held
from convsvc.engine.steps import Step
from convsvc.engine.steps.undecided import Undecided
from convsvc.errors import ConversionError, UsageError
from convsvc.kube.review import read_object
from convsvc.kube.values import Json, JsonObject, same
from convsvc.plugins.converter import Converter
from convsvc.plugins.registry import Registry
from convsvc.text import counted
from convsvc.yaml.codec import dump


@dataclass
class ConvertedObject:
    """A converted object, or the very same one if it was in the version already."""

    obj: JsonObject
    label: str
    notes: list[str] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)


class TargetVersion:
    """The converters at hand, and `--to`: a version, or `group/version` for that group alone."""

    def __init__(self, registry: Registry, to: str) -> None:
        self._registry = registry
        # The open questions of the converters that have been used.
        self.undecided: list[Undecided] = []
        self._group, _, self.version = to.rpartition("/")
        chosen = [c for c in registry if self._group in ("", c.group)]
        if not any(self.version in converter.versions for converter in chosen):
            known = "; ".join(f"{c.name} has {', '.join(c.versions)}" for c in chosen or registry)
            raise UsageError(f"--to {to}: no converter has that version ({known})")

    def _converter(self, api_version: Json, kind: Json) -> Converter | None:
        group = str(api_version).rpartition("/")[0]
        return self._registry.get(group, str(kind)) if self._group in ("", group) else None

    def list_version(self, document: JsonObject) -> Json:
        """Return the `apiVersion` for a list. A typed list has that of its items."""
        kind = str(document["kind"]).removesuffix("List")
        converter = self._converter(document["apiVersion"], kind)
        if converter and self.version in converter.versions:
            return f"{converter.group}/{self.version}"
        return document["apiVersion"]

    def convert(self, obj: JsonObject, *, explain: bool) -> ConvertedObject | None:
        """Convert `obj`, or return None if it is of some other kind."""
        converter = self._converter(obj.get("apiVersion"), obj.get("kind"))
        if converter is None:
            return None
        raw = read_object(json.dumps(obj).encode())
        if raw.version == self.version:
            return ConvertedObject(obj, raw.label)
        if self.version not in converter.versions:
            raise ConversionError(
                f"{converter.name} has {', '.join(converter.versions)}, but no {self.version}",
                fix="ask for one of those, or keep to another group with --to GROUP/VERSION",
            )
        self.undecided += [step for step in converter.undecided if step not in self.undecided]
        run = Run()
        outcome = ConvertedObject(
            json.loads(convert_raw(converter, raw, self.version, run)), raw.label
        )
        if stash := stash_of(outcome.obj):
            held = ", ".join(paths_held(stash)) or "data of other versions"
            outcome.notes.append(f"carries a stash (annotation {STASH}) that holds {held}")
        if run.stash_dropped:
            dropped = counted(run.stash_dropped, "stashed value")
            outcome.notes.append(f"dropped {dropped} that no longer fitted")
        if explain:
            outcome.explanation = _explain(converter, obj, self.version)
        return outcome


def _explain(converter: Converter, obj: JsonObject, to: str) -> list[str]:
    lines, idle = [], 0

    def record(step: Step, up: bool, before: JsonObject, after: JsonObject) -> None:
        nonlocal idle
        if same(before, after):
            idle += 1
            return
        lines.append(f"  {step!r}{'' if up else ', backwards'}")
        old, new = (dump(side, sort_keys=True).splitlines() for side in (before, after))
        changes = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
        lines.extend(f"    {line}" for line in changes if not line.startswith("@@"))

    converter.convert(obj, to, Run(explain=record))
    return [*lines, f"  {counted(idle, 'step')} found nothing to do"] if idle else lines
