"""`check --record`: writing a pair for each sample."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from convsvc import yaml
from convsvc.authoring.check import pairs
from convsvc.authoring.check.checker import Checker
from convsvc.authoring.check.findings import CheckFinding, Rule
from convsvc.authoring.check.simulator import FakeApiServer, bare
from convsvc.authoring.files import InputFile, replace_all
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import version_of
from convsvc.kube.values import JsonObject
from convsvc.plugins.files import read_text
from convsvc.plugins.loading import LoadedConverter


def record(checker: Checker, loaded: LoadedConverter) -> None:
    """Write the pairs unless the check has failed, and then check all the recorded ones."""
    outcome, folder = checker.outcome, pairs.pairs_folder(loaded.source)
    samples = [one for one in loaded.samples if (str(one[0]), one[1]) in checker.objects]
    if outcome.failures:
        outcome.notes.append("Nothing was recorded, since the converter fails")
        return
    if not samples or len(outcome.versions) < 2:
        problem = "there is nothing to record without a valid sample and a second version"
        fix = "put real objects in a folder `samples` beside the converter"
        checker.note(CheckFinding("failure", Rule.PAIR, problem, fix))
        return
    taken = {f for f in pairs.pair_files(folder) if not pairs.documents_for(f, [outcome.converter])}
    for sample_file, sample in samples:
        stem = sample_file.stem.removesuffix(".sample")
        files = (folder / f"{stem}{f'.{number}' * (number > 1)}.yaml" for number in count(1))
        taken.add(file := next(one for one in files if one not in taken))
        outcome.notes += _write(file, _pair_text(sample, checker.server))
    recorded = [*filter(pairs.is_recorded, pairs.pair_files(folder))]
    pairs.check_pairs(checker, pairs.read_pairs(recorded, checker.converter))


def _pair_text(sample: JsonObject, server: FakeApiServer) -> str:
    others = [version for version in server.converter.versions if version != version_of(sample)]
    results = (server.convert(server.stored(sample), to).obj for to in others)
    documents = [server.pruned(sample), *(bare(server.pruned(one)) for one in results)]
    text = "---\n".join(map(yaml.dump, documents))
    return f"{pairs.record_mark(text)}\n{text}"


def _write(file: Path, text: str) -> Iterator[str]:
    """Yield a line if the file is written, or is kept."""
    if not file.exists():
        try:
            file.parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise ConvsvcError(f"{file}: cannot write it: {error.strerror}") from error
        yield f"Wrote {file}; read it, since it pins whatever the converter does today"
    elif not pairs.is_recorded(file):
        yield f"Kept {file}, which someone has written or edited"
    elif read_text(file).splitlines() != text.splitlines():
        replace_all([(InputFile(file, file.read_bytes()), text)])
        yield f"Rewrote {file}; read what has changed in it"
