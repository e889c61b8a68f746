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

from convsvc.authoring.crds import read_crds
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


# Each case's title, its smaller size, and its work.
GROWTH: list[tuple[str, int, Prepare]] = [
    ("`new`: {} objects with a moved field", 300, _new(_renamed_in_each)),
    ("`new`: {} fields that go, and as many that come", 300, _new(_all_replaced)),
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
