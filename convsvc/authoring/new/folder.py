"""The files of a new converter: the converter, its CRD, a sample and a test."""

import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec

from convsvc import yaml
from convsvc.authoring.crds import FoundCrd
from convsvc.authoring.files import InputFile, replace_all
from convsvc.authoring.new import text, update
from convsvc.authoring.new.sample import sample
from convsvc.authoring.new.text import VersionPlan
from convsvc.authoring.suggest.source import FUNCTIONS_FILE
from convsvc.errors import ConvsvcError, DefinitionError, UsageError
from convsvc.kube.crd import Crd
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import discover_files
from convsvc.plugins.files import objects_in, read_documents
from convsvc.plugins.loading import load_source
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


class ConverterDraft(NamedTuple):
    crd: Crd
    plans: list[VersionPlan]
    converter_file: Path
    files: dict[Path, str]
    # The converter exists, and `plans` has only the versions that it lacked.
    updated: bool = False


def draft_all(
    found: list[FoundCrd], out: Path, *, as_yaml: bool, updating: bool = False
) -> list[ConverterDraft]:
    """Draft a converter for each CRD with several versions: in `out`, or in a folder each."""
    several = [one for one in found if len(one.crd.schemas) > 1]
    if not several:
        crd, file, line = found[0]
        others = f", as has each of the other {len(found) - 1}" if found[1:] else ""
        problem = f"{crd.name} has one version, {crd.storage}{others}, so it needs no converter"
        fix = "add the new version to spec.versions first"
        raise DefinitionError(problem, fix=fix, file=file, line=line)
    folders = [out / _file_name(one.crd.name) for one in several] if found[1:] else [out]
    sources = discover_files([out]) if updating and out.is_dir() else []
    existing = {one.converter.name: one for source in sources for one in load_source(source)}
    drafts = []
    for one, folder in zip(several, folders, strict=True):
        name = f"{one.crd.group}/{one.crd.kind}"
        if name in existing:
            drafts.append(_update(one, existing[name].converter, Path(existing[name].source.name)))
        elif updating and folder == out:
            raise ConvsvcError(f"{out} has no converter for {name}", fix="leave out --update")
        else:  # With --update too, since one of several CRDs may have just got a second version.
            drafts.append(_draft(one, folder, as_yaml))
    edited = Counter(draft.converter_file for draft in drafts if draft.updated and draft.plans)
    for path, kinds in edited.items():
        if kinds > 1:
            problem = f"{path} has converters for {kinds} CRDs that gain a version"
            raise ConvsvcError(problem, fix="run this for one CRD at a time")
    return drafts


def write_all(drafts: list[ConverterDraft], *, force: bool) -> None:
    """Write every file, or none if one is in the way or cannot be written."""
    fresh = [draft for draft in drafts if not draft.updated]
    for draft in fresh:
        for rival in map(draft.converter_file.with_suffix, (".py", ".yaml")):
            if rival != draft.converter_file and rival.exists():
                problem = f"{rival} exists, and a kind has one converter"
                raise ConvsvcError(problem, fix="remove it, or pick another --out")
    files = {path: content for draft in drafts for path, content in draft.files.items()}
    taken = [path for one in fresh for path in one.files if path.is_symlink() or path.exists()]
    if taken and not force:
        more = f" and {counted(len(taken) - 1, 'more file')} exist" if taken[1:] else " exists"
        fix = "pass --update to add new versions, or --force to start again"
        raise ConvsvcError(f"{taken[0]}{more}; nothing was written", fix=fix)
    # A file that exists holds the author's work, so it is replaced whole or not at all.
    kept = [path for path in files if path.is_file()]
    with ExitStack() as undo:
        try:
            for path in files:
                path.parent.mkdir(parents=True, exist_ok=True)
                if path not in kept:
                    with path.open("wb") as stream:
                        undo.callback(path.unlink)
                        stream.write(files[path].encode())
            changes = [(InputFile(one, one.read_bytes()), files[one]) for one in kept]
        except OSError as error:
            problem = f"cannot write {error.filename or path}: {error.strerror}"
            raise UsageError(f"{problem}; nothing was written") from error
        replace_all(changes)
        undo.pop_all()


def _draft(found: FoundCrd, folder: Path, as_yaml: bool) -> ConverterDraft:
    crd, copy = found.crd, folder / "crd.yaml"
    # If the input is already there, it must stay as it is.
    crd_text, saved = (None, crd) if _is_input(copy, found) else _saved(crd)
    plans = text.plan(crd, saved)
    converter_file = folder / ("converter.yaml" if as_yaml else "converter.py")
    write = text.yaml_converter if as_yaml else text.python_converter
    # pytest wants the names of test files to differ across folders.
    test_name = re.sub(r"[^a-z0-9]", "_", crd.name.lower())
    made_up = f"{_MADE_UP}\n{yaml.dump(sample(crd, plans))}"
    files = {
        converter_file: write(f"{crd.group}/{crd.kind}", plans),
        **({copy: crd_text} if crd_text else {}),
        folder / "samples" / f"{_file_name(plans[0].version)}.yaml": made_up,
        folder / f"test_{test_name}.py": _TEST,
    }
    if as_yaml and (functions := text.functions_file(plans)):
        files[folder / FUNCTIONS_FILE] = functions
    return ConverterDraft(crd, plans, converter_file, files)


def _update(found: FoundCrd, converter: Converter, file: Path) -> ConverterDraft:
    crd, copy = found.crd, file.with_name("crd.yaml")
    files: dict[Path, str] = {}
    saved = converter.crd or crd
    if not _is_input(copy, found) and _holds_only(copy, converter.crd):
        files[copy], saved = _saved(crd)
    elif not crd.schemas.keys() <= saved.schemas.keys():
        problem = f"{file} reads its CRD from a file that is not its own crd.yaml"
        raise ConvsvcError(problem, fix="bring that file up to date, and run this again")
    # The converter comes second: it would not load with a version that its CRD lacks.
    if plans := update.missing_plans(converter, crd, saved):
        files[file] = update.with_versions(converter, file, plans)
    functions = text.functions_file(plans) if file.suffix != ".py" else None
    if functions and not file.with_name(FUNCTIONS_FILE).exists():
        files[file.with_name(FUNCTIONS_FILE)] = functions
    return ConverterDraft(crd, plans, file, files, updated=True)


def _is_input(file: Path, found: FoundCrd) -> bool:
    return file.resolve() == Path(found.file).resolve()


def _holds_only(file: Path, crd: Crd | None) -> bool:
    """Tell whether a file has the converter's CRD and nothing else, which writing would lose."""
    if crd is None or file.is_symlink() or not file.is_file():
        return False
    return list(objects_in(read_documents(file))) == [crd.document]


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]|^\.", "_", name)


def _saved(crd: Crd) -> tuple[str, Crd]:
    """Return the text of crd.yaml, and the CRD as that has it."""
    whole = crd.portable(descriptions=True)
    # JSON is the shorter form, and far quicker to write.
    fits = len(msgspec.json.encode(whole)) <= _CRD_WITH_DESCRIPTIONS
    if fits and len(written := yaml.dump(whole)) <= _CRD_WITH_DESCRIPTIONS:
        return written, crd
    short = crd.portable(descriptions=False)
    note = "# Descriptions are left out, so that this fits in a ConfigMap.\n"
    return note + yaml.dump(short), Crd.parse(short)
