"""Converting one object to the version that was asked for, as the service would."""

import json
from typing import NamedTuple

from convsvc.authoring.check.faults import unified_diff
from convsvc.engine.options import ConvertOptions, ConvertStats
from convsvc.engine.stash.contents import paths_held
from convsvc.engine.stash.sent import stash_of
from convsvc.engine.steps import Step
from convsvc.engine.steps.undecided import Undecided
from convsvc.errors import ConversionError, UsageError, render
from convsvc.kube.crd import version_of
from convsvc.kube.review import read_object
from convsvc.kube.values import Json, JsonObject, same
from convsvc.plugins.converter import Converter
from convsvc.plugins.loading import Registry
from convsvc.text import counted


class ObjectChange(NamedTuple):
    """An object of a kind that has a converter. If it stays as it is, both are the same object."""

    before: JsonObject
    after: JsonObject


class TargetVersion:
    """The converters at hand, and `--to`: a version, or `group/version` for that group alone."""

    def __init__(self, registry: Registry, to: str, *, explain: bool = False) -> None:
        self._registry, self._explain = registry, explain
        # The open questions of the converters that have been used.
        self.undecided: list[Undecided] = []
        self._group, _, self.version = to.rpartition("/")
        chosen = [c for c in registry.values() if self._group in ("", c.group)]
        if not any(self.version in converter.versions for converter in chosen):
            known = [f"{c.name} has {', '.join(c.versions)}" for c in chosen or registry.values()]
            raise UsageError(f"--to {to}: no converter has that version ({'; '.join(known)})")

    def converter_of(self, obj: Json) -> Converter | None:
        if not isinstance(obj, dict):
            return None
        group = str(obj.get("apiVersion")).rpartition("/")[0]
        name = f"{group}/{obj.get('kind')}"
        return self._registry.get(name) if self._group in ("", group) else None

    def is_outdated(self, obj: Json) -> bool:
        return self.converter_of(obj) is not None and version_of(obj) != self.version

    def result(
        self, converter: Converter, obj: JsonObject, stats: ConvertStats | None = None
    ) -> JsonObject:
        # Whoever applies a manifest expects its version's defaults, and no annotation about them.
        raw, options = read_object(json.dumps(obj).encode()), ConvertOptions(note_defaults=False)
        data = converter.convert_raw(raw, self.version, options, stats or ConvertStats())
        return dict(json.loads(data))

    def convert(self, obj: JsonObject) -> tuple[JsonObject, list[str]]:
        """Return the result for an outdated object, and the notes that follow its name."""
        converter = self.converter_of(obj)
        assert converter
        if self.version not in converter.versions:
            problem = f"{converter.name} has {', '.join(converter.versions)}, but no {self.version}"
            fix = "ask for one of those, or keep to another group with --to GROUP/VERSION"
            raise ConversionError(problem, fix=fix)
        self.undecided += [step for step in converter.undecided if step not in self.undecided]
        result = self.result(converter, obj, stats := ConvertStats())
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
        return result, notes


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
