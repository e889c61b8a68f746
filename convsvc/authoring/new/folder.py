"""The files of a new converter: the converter, its CRD, a sample and a test."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convsvc import yaml
from convsvc.authoring.new.inputs import Found
from convsvc.authoring.new.plan import Plan, plan
from convsvc.authoring.new.sample import sample_text
from convsvc.authoring.new.text import python_converter, yaml_converter
from convsvc.engine.schema import Schema
from convsvc.errors import ConvsvcError, DefinitionError, UsageError
from convsvc.kube.crd import Crd

# `kubectl apply` copies a ConfigMap into an annotation, and annotations hold 256 KiB.
_CRD_WITH_DESCRIPTIONS = 200_000
_TEST = '''\
"""Run these with pytest, so that a change to the converter or the CRD loses nothing."""

from pathlib import Path

from convsvc.testing import assert_laws


def test_nothing_is_lost() -> None:
    """Do what `convsvc check` does."""
    assert_laws(Path(__file__).parent)
'''


@dataclass(frozen=True)
class Draft:
    """One converter's folder, not yet written."""

    crd: Crd
    plans: list[Plan]
    converter_file: Path
    files: dict[Path, str]


def draft_all(found: list[Found], out: Path, *, as_yaml: bool) -> list[Draft]:
    """Draft a converter for each CRD with several versions: in `out`, or in a folder each."""
    several = [one for one in found if len(one.crd.raw_schemas) > 1]
    if not several:
        first = found[0]
        others = f", as has each of the other {len(found) - 1}" if found[1:] else ""
        raise DefinitionError(
            f"{first.crd.name} has one version, {', '.join(first.crd.schemas)}{others}, so there "
            "is nothing to convert; add the new version to spec.versions first",
            file=first.file,
            line=first.line,
        )
    return [
        _draft(one, out / _file_name(one.crd.name) if found[1:] else out, as_yaml)
        for one in several
    ]


def write_all(drafts: list[Draft], *, force: bool) -> None:
    """Write every file, or none if one is in the way."""
    for draft in drafts:
        for rival in map(draft.converter_file.with_suffix, (".py", ".yaml")):
            if rival != draft.converter_file and rival.exists():
                raise ConvsvcError(
                    f"{rival} exists, and a kind has one converter. Fix: remove it, or pick "
                    "another --out."
                )
    taken = [path for draft in drafts for path in draft.files if path.is_symlink() or path.exists()]
    if taken and not force:
        more = f" and {len(taken) - 1} more files exist" if taken[1:] else " exists"
        raise ConvsvcError(
            f"{taken[0]}{more}; nothing was written. Fix: pick another --out, or pass --force."
        )
    files = {path: text for draft in drafts for path, text in draft.files.items()}
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error


def _draft(found: Found, folder: Path, as_yaml: bool) -> Draft:
    crd, plans = found.crd, plan(found.crd)
    converter_file = folder / ("converter.yaml" if as_yaml else "converter.py")
    write = yaml_converter if as_yaml else python_converter
    # pytest wants the names of test files to differ across folders.
    test_name = re.sub(r"[^a-z0-9]", "_", crd.name.lower())
    files = {
        converter_file: write(f"{crd.group}/{crd.kind}", plans),
        folder / "crd.yaml": _crd_text(crd),
        folder / "samples" / f"{_file_name(plans[0].version)}.yaml": sample_text(crd, plans),
        folder / f"test_{test_name}.py": _TEST,
    }
    if (folder / "crd.yaml").resolve() == Path(found.file).resolve():
        del files[folder / "crd.yaml"]  # It is the author's own, and already in its place.
    return Draft(crd, plans, converter_file, files)


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]|^\.", "_", name)


def _crd_text(crd: Crd) -> str:
    """Return the CRD without what belongs to one cluster: its status, webhook and metadata."""
    document: Any = crd.document
    spec = {name: part for name, part in document["spec"].items() if name != "conversion"}
    metadata: dict[str, Any] = {"name": crd.name}
    # The API server asks for this one on CRDs in Kubernetes' own groups.
    approval = "api-approved.kubernetes.io"
    if approval in (annotations := document.get("metadata", {}).get("annotations") or {}):
        metadata["annotations"] = {approval: annotations[approval]}
    clean: Any = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }
    text = yaml.dump(clean)
    if len(text) <= _CRD_WITH_DESCRIPTIONS:
        return text
    spec["versions"] = [
        {**version, "schema": {"openAPIV3Schema": _undescribed(crd.raw_schemas[version["name"]])}}
        for version in spec["versions"]
    ]
    return f"# Descriptions are left out, so that this fits in a ConfigMap.\n{yaml.dump(clean)}"


def _undescribed(schema: Schema) -> Schema:
    bare = {name: part for name, part in schema.items() if name != "description"}
    if "properties" in bare:
        bare["properties"] = {name: _undescribed(one) for name, one in bare["properties"].items()}
    for name in ("items", "additionalProperties"):
        if isinstance(bare.get(name), dict):
            bare[name] = _undescribed(bare[name])
    return bare
