"""Pairs: files that hold one object in several versions, and so say what a conversion means."""

import hashlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.faults import ConversionFailedError, unified_diff
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.simulator import FakeApiServer
from convsvc.engine.comparison import comparable, differences_between
from convsvc.errors import ConversionError, DefinitionError
from convsvc.kube.crd import version_of
from convsvc.kube.metadata import read_metadata
from convsvc.kube.paths import format_path
from convsvc.kube.values import Json, JsonObject, differing_paths, same, value_at
from convsvc.plugins.converter import Converter
from convsvc.plugins.discovery import DATA_SUFFIXES, PAIRS_FOLDER, Source, walk
from convsvc.plugins.files import objects_in, parse_documents, read_text
from convsvc.plugins.loading import LoadedConverter

SHAPE = "write one object in two or more versions, with --- between them"


class PairFile(NamedTuple):
    file: Path
    given: JsonObject
    expected: list[JsonObject]


def pairs_folder(source: Source) -> Path:
    return Path(source.name).parent / PAIRS_FOLDER


def run_with_pairs(checker: Checker, loaded: LoadedConverter) -> None:
    """Run the check, and check the pairs. With `--record`, those that it may rewrite wait."""
    waits = checker.options.record
    files = [f for f in pair_files(pairs_folder(loaded.source)) if not (waits and is_recorded(f))]
    found = read_pairs(files, checker.converter)
    samples, server = loaded.samples + loaded.misspelt, checker.server
    known = [
        server.pruned(one) for _, one in samples if version_of(one) in checker.outcome.versions
    ]
    samples += [(p.file, p.given) for p in found if server.pruned(p.given) not in known]
    checker.run([(str(file), sample) for file, sample in samples])
    check_pairs(checker, found)


def check_pairs(checker: Checker, pairs: list[PairFile]) -> None:
    for pair in pairs if not checker.stopped else ():
        checker.tried["pair"] += 1
        checker.outcome.findings += _compare(pair, checker.server)


def pair_files(folder: Path) -> list[Path]:
    files = walk(folder) if folder.is_dir() else ()
    return [file for file in files if file.suffix.lower() in DATA_SUFFIXES]


def record_mark(text: str) -> str:
    """Return the first line of a recorded pair. Its digest shows whether `text` was edited."""
    digest = hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()[:10]
    return f"# Written by `convsvc check --record`, which rewrites it until you edit it. {digest}"


def is_recorded(file: Path) -> bool:
    first, _, rest = read_text(file).partition("\n")
    return first.rstrip() == record_mark(rest)


def documents_for(file: Path, names: Collection[str]) -> list[Json]:
    """Return a file's documents if one is of a kind in `names`. Converters may share a folder."""
    text, kinds = read_text(file), "|".join(re.escape(name.partition("/")[2]) for name in names)
    # Search first, so that a broken file fails only the converter that it names.
    if not re.search(rf"""\bkind["']?\s*:\s*["']?({kinds})(List)?(?![\w-])""", text):
        return []
    documents = list(objects_in(parse_documents(text, str(file))))
    if not any(_name_of_kind(one) in names for one in documents):
        return []
    if len(re.findall(r"(?m)^apiVersion:", text)) > len(documents):
        raise DefinitionError("it lacks a ---, which hides a document", fix=SHAPE, file=str(file))
    return documents


def read_pairs(files: list[Path], converter: Converter) -> list[PairFile]:
    pairs = []
    for file in files:
        if documents := documents_for(file, [converter.name]):
            _check_shape(documents, converter, str(file))
            pairs.append(PairFile(file, documents[0], documents[1:]))
    return pairs


def _name_of_kind(document: Json) -> str:
    group = str(value_at(document, ("apiVersion",))).rpartition("/")[0]
    return f"{group}/{value_at(document, ('kind',))}"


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
        raise DefinitionError("it has fewer than two documents", fix=SHAPE, file=file)
    if len(set(map(version_of, documents))) < len(documents):
        raise DefinitionError("it has one version twice", fix=SHAPE, file=file)


def _compare(pair: PairFile, server: FakeApiServer) -> Iterator[CheckFinding]:
    """Convert the first document to the version of each other, and compare."""
    given = server.stored(pair.given)
    cut_from_given = [*differing_paths(pair.given, server.pruned(pair.given))]
    for expected in pair.expected:
        to = version_of(expected)
        mend = "run check --record" if is_recorded(pair.file) else "correct the pair"
        fix = f"correct the converter; if it is right, {mend}"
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
