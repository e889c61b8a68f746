"""Converting one object to the version that was asked for, as the service would."""

import json

from convsvc.authoring.check.faults import unified_diff
from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.engine.stash.contents import paths_held
from convsvc.engine.stash.sent import stash_of
from convsvc.engine.steps import Step
from convsvc.engine.steps.undecided import Undecided
from convsvc.errors import ConversionError, UsageError, render
from convsvc.kube.review import read_object
from convsvc.kube.values import Json, JsonObject, same
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import Registry
from convsvc.text import counted


class TargetVersion:
    """The converters at hand, and `--to`: a version, or `group/version` for that group alone."""

    def __init__(self, registry: Registry, to: str, *, explain: bool = False) -> None:
        self._registry, self._explain = registry, explain
        self.met_known_kind = False
        # The open questions of the converters that have been used.
        self.undecided: list[Undecided] = []
        self._group, _, self.version = to.rpartition("/")
        chosen = [c for c in registry.values() if self._group in ("", c.group)]
        if not any(self.version in converter.versions for converter in chosen):
            known = [f"{c.name} has {', '.join(c.versions)}" for c in chosen or registry.values()]
            raise UsageError(f"--to {to}: no converter has that version ({'; '.join(known)})")

    def _converter(self, api_version: Json, kind: Json) -> Converter | None:
        group = str(api_version).rpartition("/")[0]
        return self._registry.get(f"{group}/{kind}") if self._group in ("", group) else None

    def list_version(self, document: JsonObject) -> Json:
        """Return the `apiVersion` for a list. A typed list has that of its items."""
        kind = str(document["kind"]).removesuffix("List")
        converter = self._converter(document["apiVersion"], kind)
        if converter and self.version in converter.versions:
            return f"{converter.group}/{self.version}"
        return document["apiVersion"]

    def convert(self, obj: JsonObject) -> tuple[JsonObject, str, list[str]] | None:
        """Return the result, its name and the notes that follow it, or None to leave `obj` be."""
        converter = self._converter(obj.get("apiVersion"), obj.get("kind"))
        if converter is None:
            return None
        self.met_known_kind = True
        raw = read_object(json.dumps(obj).encode())
        if raw.version == self.version:
            return None
        if self.version not in converter.versions:
            problem = f"{converter.name} has {', '.join(converter.versions)}, but no {self.version}"
            fix = "ask for one of those, or keep to another group with --to GROUP/VERSION"
            raise ConversionError(problem, fix=fix)
        self.undecided += [step for step in converter.undecided if step not in self.undecided]
        # Whoever applies a manifest expects its version's defaults, and no annotation about them.
        options, stats = ConvertOptions(note_defaults=False), ConvertStats()
        result = json.loads(converter.convert_raw(raw, self.version, options, stats))
        notes = [_explanation(converter, obj, self.version)] if self._explain else []
        if stash := stash_of(result):
            held = ", ".join(sorted(set().union(*(paths_held(stash) or {}).values())))
            what = f"holds {held}" if held else "is needed only to convert back exactly"
            notes.append(f" carries a stash (the convsvc/stash annotations) that {what}")
        if stranded := ", ".join(stats.stash_stranded_paths):
            problem = f" has stashed values that this converter cannot place: {stranded}"
            notes.append(render(problem, "list them in that version's `recover`"))
        if stats.stash_dropped:
            dropped = counted(stats.stash_dropped, "stashed value")
            notes.append(f" dropped {dropped} that no longer fitted")
        return result, str(raw.name), notes


def _explanation(converter: Converter, obj: JsonObject, to: str) -> str:
    lines, idle = [], 0

    def record(step: Step, up: bool, before: JsonObject, after: JsonObject) -> None:
        nonlocal idle
        if same(before, after):
            idle += 1
            return
        lines.append(f"  {step!r}{'' if up else ', backwards'}")
        changes = unified_diff({"before": before, "after": after}, context=0).split("\n")[2:]
        lines.extend(f"    {line}" for line in changes if not line.startswith("@@"))

    converter.convert(obj, to, ConvertOptions(explain=record))
    lines += [f"  {counted(idle, 'step')} found nothing to do"] if idle else []
    return "".join(f"\n{line}" for line in lines)
