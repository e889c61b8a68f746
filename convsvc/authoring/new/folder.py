"""The files of a new converter: the converter, its CRD, a sample and a test."""

import re
from pathlib import Path
from random import Random
from typing import NamedTuple

from convsvc import yaml
from convsvc.authoring.crds import FoundCrd
from convsvc.authoring.new.text import VersionPlan, plan, python_converter, yaml_converter
from convsvc.authoring.suggest.differences import StepSpec
from convsvc.errors import ConvsvcError, DefinitionError, UsageError
from convsvc.kube.crd import Crd
from convsvc.kube.generator import ObjectGenerator, with_envelope
from convsvc.kube.paths import FieldPath, field_names, overlap
from convsvc.text import counted

# In characters. `kubectl apply` copies a ConfigMap into an annotation, which holds 256 KiB.
_CRD_WITH_DESCRIPTIONS = 200_000
_TEST = '''\
"""Run these with pytest, so that a change to the converter or the CRD loses nothing."""

from pathlib import Path

from convsvc.testing import assert_laws


def test_nothing_is_lost() -> None:
    """Do what `convsvc check` does."""
    assert_laws(Path(__file__).parent)
'''
_MADE_UP = "# This object is made up. Put real ones here, for `check` and `serve` to test with."
# Changed fields in the sample: enough to show what happens, and few enough to fit on a screen.
_SAMPLE_FIELDS = 5


class ConverterDraft(NamedTuple):
    crd: Crd
    plans: list[VersionPlan]
    converter_file: Path
    files: dict[Path, str]


def draft_all(found: list[FoundCrd], out: Path, *, as_yaml: bool) -> list[ConverterDraft]:
    """Draft a converter for each CRD with several versions: in `out`, or in a folder each."""
    several = [one for one in found if len(one.crd.schemas) > 1]
    if not several:
        crd, file, line = found[0]
        others = f", as has each of the other {len(found) - 1}" if found[1:] else ""
        problem = f"{crd.name} has one version, {crd.storage}{others}, so it needs no converter"
        fix = "add the new version to spec.versions first"
        raise DefinitionError(problem, fix=fix, file=file, line=line)
    folders = [out / _file_name(one.crd.name) for one in several] if found[1:] else [out]
    return [_draft(one, folder, as_yaml) for one, folder in zip(several, folders, strict=True)]


def write_all(drafts: list[ConverterDraft], *, force: bool) -> None:
    """Write every file, or none if one is in the way."""
    for draft in drafts:
        for rival in map(draft.converter_file.with_suffix, (".py", ".yaml")):
            if rival != draft.converter_file and rival.exists():
                problem = f"{rival} exists, and a kind has one converter"
                raise ConvsvcError(problem, fix="remove it, or pick another --out")
    files = {path: text for draft in drafts for path, text in draft.files.items()}
    if not force and (taken := [path for path in files if path.is_symlink() or path.exists()]):
        more = f" and {counted(len(taken) - 1, 'more file')} exist" if taken[1:] else " exists"
        fix = "pick another --out, or pass --force"
        raise ConvsvcError(f"{taken[0]}{more}; nothing was written", fix=fix)
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error


def _draft(found: FoundCrd, folder: Path, as_yaml: bool) -> ConverterDraft:
    crd, plans = found.crd, plan(found.crd)
    converter_file = folder / ("converter.yaml" if as_yaml else "converter.py")
    write = yaml_converter if as_yaml else python_converter
    # pytest wants the names of test files to differ across folders.
    test_name = re.sub(r"[^a-z0-9]", "_", crd.name.lower())
    files = {
        converter_file: write(f"{crd.group}/{crd.kind}", plans),
        folder / "crd.yaml": _crd_text(crd),
        folder / "samples" / f"{_file_name(plans[0].version)}.yaml": _sample_text(crd, plans),
        folder / f"test_{test_name}.py": _TEST,
    }
    if (folder / "crd.yaml").resolve() == Path(found.file).resolve():
        del files[folder / "crd.yaml"]  # The input is already there, and must stay as it is.
    return ConverterDraft(crd, plans, converter_file, files)


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]|^\.", "_", name)


def _crd_text(crd: Crd) -> str:
    text = yaml.dump(crd.portable(descriptions=True))
    if len(text) <= _CRD_WITH_DESCRIPTIONS:
        return text
    text = yaml.dump(crd.portable(descriptions=False))
    return f"# Descriptions are left out, so that this fits in a ConfigMap.\n{text}"


def _sample_text(crd: Crd, plans: list[VersionPlan]) -> str:
    """Return an object of the oldest version, with some of the fields that the next one changes."""
    version, schema = plans[0].version, crd.schemas[plans[0].version]
    generator = ObjectGenerator(schema, Random(0))
    scalars = [path for path, one in schema.walk() if one.kind not in ("object", "array", "map")]
    leaves = {path: field_names(path) for path in scalars if path[0] != "status"}

    def leaves_of(step: StepSpec) -> list[FieldPath]:
        names = field_names(step.path)
        # The step's path may be the longer one, where `to_list` has given a map's values a name.
        return [leaf for leaf, own in leaves.items() if overlap(own, names)]

    for step in (step for one in plans for step in _likely_steps(one)):
        if (value := _readable_value(step)) is not None:
            for leaf in leaves_of(step):
                generator.learn(leaf, value)
    # No value can be made up for a function that is yet to be written.
    shown = [step for step in _likely_steps(plans[1]) if step.name not in ("transform", "parse")]
    aims = dict.fromkeys(min(paths, key=len) for paths in map(leaves_of, shown) if paths)
    body = generator.body(list(aims)[:_SAMPLE_FIELDS] or [path[:1] for path in list(leaves)[:1]])
    return f"{_MADE_UP}\n{yaml.dump(with_envelope(body, crd, version))}"


def _likely_steps(plan: VersionPlan) -> list[StepSpec]:
    steps = []
    for first, *rest in (question.choices[0] for question in plan.questions):
        steps.append(first)
        # The steps after a move have the new path, and the sample needs the old one.
        for step in rest:
            moved = dict(first.arguments)["to"]
            steps.append(step._replace(path=(*first.path, *step.path[len(moved) :])))
    return steps + plan.calls


def _readable_value(step: StepSpec) -> str | int | None:
    """Return a value that the step accepts, or None if it accepts any."""
    arguments = dict(step.arguments)
    if step.name not in ("retype", "duration"):
        return None
    if arguments["old"] == "str":
        return "true" if arguments["new"] == "bool" else "1"
    return "90s" if arguments["old"] == "go" else 1
