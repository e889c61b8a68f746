"""Pairs: files that hold one object in several versions, and so say what a conversion means."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from convsvc import yaml
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.faults import ConversionFailedError, unified_diff
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.simulator import FakeApiServer, bare
from convsvc.authoring.files import InputFile, replace_all
from convsvc.engine.comparison import comparable, differences_between
from convsvc.errors import ConversionError, ConvsvcError, DefinitionError
from convsvc.kube.crd import version_of
from convsvc.kube.metadata import read_metadata
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json, JsonObject, differing_paths, same, value_at
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import DATA_SUFFIXES, PAIRS_FOLDER, walk
from convsvc.plugins.files import objects_in, parse_documents, read_text
from convsvc.plugins.loading import LoadedConverter, Samples

_RECORDED = (
    "# Written by `convsvc check --record`, which rewrites it unless you delete this line.\n"
)
_SHAPE = "write one object in two or more versions, with --- between them"


class PairFile(NamedTuple):
    file: Path
    given: JsonObject
    expected: list[JsonObject]


def run_with_pairs(checker: Checker, loaded: LoadedConverter, *, alone: bool) -> None:
    """Run the check, record pairs if asked, and check them. `alone`: no converter is beside it."""
    folder, outcome = Path(loaded.source.name).parent, checker.outcome
    read = partial(_read, folder, checker.converter, alone=alone)
    # A recording rewrites a pair whose version is gone, so it must not stop at one.
    found = [] if checker.options.record else read()
    samples = loaded.samples + loaded.misspelt
    known = [
        checker.server.pruned(one) for _, one in samples if version_of(one) in outcome.versions
    ]
    samples += [(p.file, p.given) for p in found if checker.server.pruned(p.given) not in known]
    checker.run([(str(file), sample) for file, sample in samples])
    if checker.options.record:
        tried = [one for one in loaded.samples if (str(one[0]), one[1]) in checker.objects]
        if outcome.failures:
            outcome.notes.append("Nothing was recorded, since the converter fails")
        elif tried and len(outcome.versions) > 1:
            outcome.notes += _record(tried, folder, checker.server, alone=alone)
        else:
            problem = "there is nothing to record without a valid sample and a second version"
            fix = "put real objects in a folder `samples` beside the converter"
            checker.note(CheckFinding("failure", Rule.PAIR, problem, fix))
        found = [] if outcome.failures else read()
    for pair in found if not checker.stopped else ():
        checker.tried["pair"] += 1
        outcome.findings += _compare(pair, checker.server)


def _read(folder: Path, converter: Converter, *, alone: bool) -> list[PairFile]:
    """Read the pairs of a converter in `folder`. If it is `alone` there, every pair is its own."""
    pairs = []
    for file in walk(folder / PAIRS_FOLDER) if (folder / PAIRS_FOLDER).is_dir() else ():
        if file.suffix.lower() not in DATA_SUFFIXES:
            continue
        text = read_text(file)
        # Search and do not parse, so that a broken file fails only the converter that it names.
        if alone or re.search(rf"""\bkind["']?\s*:\s*["']?(?i:{converter.kind})(?![\w-])""", text):
            documents = list(objects_in(parse_documents(text, str(file))))
            if alone or not _is_of_another_kind(documents, converter):
                _check_shape(documents, converter, str(file))
                pairs.append(PairFile(file, documents[0], documents[1:]))
    return pairs


def _name_of_kind(document: Json) -> str:
    group = str(value_at(document, ("apiVersion",))).rpartition("/")[0]
    return f"{group}/{value_at(document, ('kind',))}"


def _is_of_another_kind(documents: list[Json], converter: Converter) -> bool:
    return all(_name_of_kind(one).lower() != converter.name.lower() for one in documents)


def _check_shape(documents: list[Json], converter: Converter, file: str) -> None:
    for number, document in enumerate(documents, 1):
        if _name_of_kind(document) != converter.name:
            problem = f"document {number} is no {converter.name}"
            raise DefinitionError(problem, fix="correct its apiVersion and kind", file=file)
        if version_of(document) not in converter.versions:
            problem = f"document {number} is in a version that the converter lacks"
            raise DefinitionError(problem, fix="correct or remove it", file=file)
        try:
            read_metadata(document)
        except ConversionError as error:
            raise DefinitionError(f"in document {number}, {error}", file=file) from None
    if len(documents) < 2:
        raise DefinitionError("it has fewer than two documents", fix=_SHAPE, file=file)
    if len(set(map(version_of, documents))) < len(documents):
        raise DefinitionError("it has one version twice", fix=_SHAPE, file=file)


def _compare(pair: PairFile, server: FakeApiServer) -> Iterator[CheckFinding]:
    """Convert the first document to the version of each other, and compare."""
    given = server.stored(pair.given)
    cut_from_given = [*differing_paths(pair.given, server.pruned(pair.given))]
    for expected in pair.expected:
        to = version_of(expected)
        fix = "correct the converter; if it is right, correct the pair or run check --record"
        finding = CheckFinding("failure", Rule.PAIR, "", fix, f"{version_of(given)} -> {to}")
        finding.seen_in.append(str(pair.file))
        schema = server.schema(to)
        # Pruning would hide a misspelt field. One that `crd=` leaves out of both versions may stay.
        pruned = [
            path
            for path in differing_paths(expected, server.pruned(expected))
            if path[0] != "metadata" and (value := value_at(expected, path)) is not None
            if not (path in cut_from_given and same(value_at(pair.given, path), value))
        ]
        try:
            result = server.convert(given, to).obj
        except ConversionFailedError as error:
            paths = [error.fault.path]
            finding.problem = f"the pair has no result: {error.fault.refusal or error}"
        else:
            if paths := differences_between(expected, result, schema):
                sides = {"the pair": expected, "the result": result}
                finding.problem = "the result differs from the pair"
                finding.diff = unified_diff({k: comparable(v, schema) for k, v in sides.items()})
            elif paths := pruned:
                finding.problem = f"the pair expects a field that {to} has no place for"
                finding.fix = "correct the field's name in the pair"
        if paths:
            finding.path = format_path(paths[0])
            finding.details = [f"Also at {format_path(path)}" for path in paths[1:]]
            yield finding


def _record(samples: Samples, folder: Path, server: FakeApiServer, *, alone: bool) -> Iterator[str]:
    """Write a pair for each sample, and yield a line for each file that is written or kept."""
    converter, seen = server.converter, Counter[str]()
    for sample_file, sample in samples:
        stem = sample_file.stem.removesuffix(".sample")
        stem = stem if alone else f"{converter.kind.lower()}.{converter.group}-{stem}"
        seen[stem] += 1
        file = folder / PAIRS_FOLDER / f"{stem}{f'.{seen[stem]}' * (seen[stem] > 1)}.yaml"
        others = [version for version in converter.versions if version != version_of(sample)]
        results = (server.convert(server.stored(sample), to).obj for to in others)
        documents = [server.pruned(sample), *(bare(server.pruned(one)) for one in results)]
        text = _RECORDED + "---\n".join(map(yaml.dump, documents))
        if not file.exists():
            try:
                file.parent.mkdir(exist_ok=True)
                file.write_text(text, encoding="utf-8")
            except OSError as error:
                raise ConvsvcError(f"{file}: cannot write it: {error.strerror}") from error
            yield f"Wrote {file}; read it, since it pins whatever the converter does today"
        elif not (old := read_text(file)).startswith(_RECORDED.rstrip()):
            yield f"Kept {file}, which --record did not write"
        elif old.splitlines() != text.splitlines():
            replace_all([(InputFile(file, file.read_bytes()), text)])
            yield f"Rewrote {file}; read what has changed in it"
