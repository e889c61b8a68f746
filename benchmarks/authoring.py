"""How the authoring commands grow with their input. Run `python -m benchmarks.authoring`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from convsvc import Converter, Version, move, parse
from convsvc.authoring.convert.batch import ConvertedBatch
from convsvc.authoring.convert.target import TargetVersion
from convsvc.authoring.crds import read_crds
from convsvc.authoring.files import read_inputs
from convsvc.authoring.new.folder import draft_all

from .harness import in_turns
from .results import Row, Target, markdown, results_table

Schema = dict[str, Any]
# Given a scratch folder and a size, makes the input and returns the work to be timed.
Prepare = Callable[[Path, int], Callable[[], object]]


def _object(fields: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields}


def _field(type_: str, description: str) -> Schema:
    return {"type": type_, "description": description}


def _crd_file(folder: Path, older: Schema, newer: Schema) -> Path:
    versions = [
        {"name": name, "served": True, "storage": name == "v1"}
        | {"schema": {"openAPIV3Schema": _object({"spec": spec})}}
        for name, spec in (("v1", older), ("v2", newer))
    ]
    names = {"kind": "Kiln", "plural": "kilns"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "kilns.example.com"},
        "spec": {"group": "example.com", "names": names, "scope": "Cluster", "versions": versions},
    }
    file = Path(tempfile.mkdtemp(dir=folder)) / "kilns.json"
    file.write_text(json.dumps(crd))
    return file


def _renamed_in_each(count: int) -> tuple[Schema, Schema]:
    """Many objects, in each of which the same field has moved and another is a list no more."""
    soak, vent = "How long the peak is held.", _object({"speed": {"type": "integer"}})
    older = {"soak": _field("string", soak), "vent": {"type": "array", "items": vent}}
    newer = {"firing": _object({"soakSeconds": _field("integer", soak)}), "vent": vent}
    before, after = ({f"zone{n}": _object(one) for n in range(count)} for one in (older, newer))
    return _object(before), _object(after)


def _all_replaced(count: int) -> tuple[Schema, Schema]:
    """One object, all of whose fields go while as many others come."""
    before, after = (
        {f"{name}{n}": _field("string", f"Sets {name} {n} of the kiln.") for n in range(count)}
        for name in ("shelf", "burner")
    )
    return _object(before), _object(after)


def _new(schemas: Callable[[int], tuple[Schema, Schema]]) -> Prepare:
    def prepare(folder: Path, size: int) -> Callable[[], object]:
        file = _crd_file(folder, *schemas(size))
        return lambda: draft_all(read_crds([file]), folder, as_yaml=False)

    return prepare


def _converter() -> Converter:
    steps = move("spec.heat", to="spec.firing.celsius"), parse("spec.config", "yaml")
    return Converter("example.com/Kiln", Version("v1"), Version("v2", *steps))


def _kiln(number: int, heat: str = "900") -> str:
    head = f"apiVersion: example.com/v1\nkind: Kiln\nmetadata:\n  name: kiln{number}\n"
    return f"{head}spec:\n  heat: {heat}  # cone 6\n  shelves:\n  - clay: red{number}\n"


def _in_a_list(count: int) -> dict[str, str]:
    items = ("- " + _kiln(n).replace("\n", "\n  ").rstrip(" ") for n in range(count))
    return {"kilns.yaml": f"apiVersion: v1\nkind: List\nitems:\n{''.join(items)}"}


def _one_written_afresh(count: int) -> dict[str, str]:
    odd = _kiln(count).partition("spec:")[0] + "spec:\n  a: &a {heat: 1}\n  heat: 2\n  <<: *a\n"
    return {"kilns.yaml": "---\n".join([*map(_kiln, range(count)), odd])}


def _each_with_a_patch(count: int) -> dict[str, str]:
    files = {f"kiln{n}.yaml": _kiln(n) for n in range(count)}
    patches = {f"hot{n}.yaml": _kiln(n, "1200") for n in range(count)}
    settings = {"resources": [*files], "patches": [{"path": name} for name in patches]}
    return files | patches | {"kustomization.yaml": json.dumps(settings)}


def _convert(files: Callable[[int], dict[str, str]]) -> Prepare:
    def prepare(folder: Path, size: int) -> Callable[[], object]:
        tree, converter = Path(tempfile.mkdtemp(dir=folder)), _converter()
        (tree / ".git").mkdir()  # The search for kustomizations ends here.
        for name, text in files(size).items():
            (tree / name).write_text(text)
        target = TargetVersion({converter.name: converter}, "v2")
        return lambda: ConvertedBatch(read_inputs([tree]), target, [])

    return prepare


def _edit_of_parsed_text(folder: Path, size: int) -> Callable[[], object]:
    """Each entry gets another key and another value, so none can be found by its place."""
    text = "# ours\nhosts:\n" + "".join(f"  h{n}: 10.0.{n}.1\n" for n in range(size))
    kiln = {"apiVersion": "example.com/v1", "kind": "Kiln", "metadata": {"name": "a"}}
    newer = (converter := _converter()).convert(kiln | {"spec": {"config": text}}, "v2")
    newer["spec"]["config"]["hosts"] = {f"web{n}": f"172.0.{n}.1" for n in range(size)}
    return lambda: converter.convert(newer, "v1")


# Each case's title, its smaller size, and its work.
GROWTH: list[tuple[str, int, Prepare]] = [
    ("`new`: {} objects with a moved field", 300, _new(_renamed_in_each)),
    ("`new`: {} fields that go, and as many that come", 300, _new(_all_replaced)),
    ("`convert`: a `List` of {} objects", 1000, _convert(_in_a_list)),
    ("`convert`: {} documents, and one to write afresh", 1000, _convert(_one_written_afresh)),
    ("`convert`: {} files, each with a kustomize patch", 1000, _convert(_each_with_a_patch)),
    ("An edit of all {} entries of `parse`d text", 300, _edit_of_parsed_text),
]


def _cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def growth(folder: Path, rounds: int) -> Iterator[Row]:
    """Ten times the input, in this process, so that the start of Python hides nothing."""
    for title, size, prepare in GROWTH:
        small, large = (partial(_cpu_seconds, prepare(folder, n)) for n in (size, 10 * size))
        ratios = [b / a for a, b in in_turns(rounds, small, large)]
        sizes = f"{size:,} to {10 * size:,}"
        yield Row(title.format(sizes), "times", ratios, target=Target("at most", 15))


def new_and_check(folder: Path, rounds: int, crd: Path) -> Row:
    """Both commands as a user runs them, on a CRD whose draft needs no edit."""
    seconds = []
    for number in range(rounds):
        out, began = str(folder / f"out{number}"), time.monotonic()
        for command in (["new", str(crd), "--out", out], ["check", out]):
            subprocess.run(
                [sys.executable, "-m", "convsvc", *command], check=True, stdout=subprocess.DEVNULL
            )
        seconds.append(time.monotonic() - began)
    return Row(f"`new` and `check`: {crd.name}", "s", seconds, target=Target("at most", 60))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.authoring", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--crd", type=Path, metavar="FILE", help="also time new and check on it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="convsvc-benchmark-") as scratch:
        rows = list(growth(Path(scratch), arguments.rounds))
        if arguments.crd:
            rows.append(new_and_check(Path(scratch), arguments.rounds, arguments.crd))
    # No Go program does this work, so its two columns go.
    print(markdown([[*line[:2], *line[4:]] for line in results_table(rows)]))


if __name__ == "__main__":
    main()
