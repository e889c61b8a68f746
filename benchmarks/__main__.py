"""The benchmark's command line."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from convsvc.errors import ConvsvcError, UsageError

from . import cases
from .cold_list import cold_list
from .contenders import build_go
from .corpus import Corpus
from .first_release import first_release, is_in_history
from .guard import guarded_writes
from .harness import Harness
from .hold_up import hold_up
from .page import describe_machine, write_page
from .proxy import proxy
from .results import Row, markdown, resources_table, results_table

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CASES = {
    "one-caller": cases.one_caller,
    "many-callers": cases.many_callers,
    "large-reviews": cases.large_reviews,
    "first-release": first_release,
    "cold-list": cold_list,
    "proxy": proxy,
    "guard": guarded_writes,
    "small-beside-large": cases.small_beside_large,
    "hold-up": hold_up,
    "growth": cases.growth,
    "memory": cases.memory,
    "start": cases.start,
    "typed-transform": cases.typed_transform,
    "container-cluster": cases.container_cluster,
    "collector": cases.collector,
}
NEED_CORPUS = ("container-cluster", "collector")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure convsvc beside a Go webhook. The method is in docs/performance.md.",
        epilog="cases:\n" + "\n".join(f"  {name:20}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--case", action="append", choices=CASES, metavar="NAME", help="only this case; repeatable")
    add("--rounds", type=int, default=5, metavar="N", help="rounds for each case (default: 5)")
    add("--corpus", type=Path, metavar="DIR", help=f"CRDs for {' and '.join(NEED_CORPUS)}")
    add("--write", action="store_true", help="put the tables and a plot into docs/performance.md")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.write and arguments.case:
        parser.error("--write replaces the whole table, so it cannot go with --case")
    if sys.platform != "linux":
        parser.error("the benchmark reads PSS, which only Linux reports")
    return arguments


def _run(arguments: argparse.Namespace) -> None:
    names = list(dict.fromkeys(arguments.case or CASES))
    wants = {} if arguments.corpus else dict.fromkeys(NEED_CORPUS, "`--corpus`")
    wants |= {} if is_in_history() else {"first-release": "Git's history"}
    skipped = {name: f"{name}, for want of {wants[name]}" for name in names if name in wants}
    note = f"Skipped: {'; '.join(skipped.values())}." if skipped else ""
    corpus = Corpus(arguments.corpus) if arguments.corpus else None
    generated = [corpus.cluster.go_source, corpus.collector.go_source] if corpus else []
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="convsvc-benchmark-") as scratch:
        print("Building the Go programs", file=sys.stderr)
        programs = build_go(Path(scratch), generated)
        harness = Harness(Path(scratch), programs, arguments.rounds, corpus)
        for name in names:
            if name not in skipped:
                print(f"{name:20}", end="", file=sys.stderr, flush=True)
                began = time.monotonic()
                rows += CASES[name](harness)
                print(f"{time.monotonic() - began:4.0f} s", file=sys.stderr)
    caption = f"Measured with `--rounds {arguments.rounds}` on {describe_machine()}. {note}".strip()
    tables = [table for table in (results_table(rows), resources_table(rows)) if len(table) > 1]
    print(caption, *map(markdown, tables), sep="\n\n")
    if arguments.write:
        write_page(PAGE, rows, caption)


def main() -> int:
    """Run the cases and print their tables. A missed target shows there, and is no error."""
    try:
        _run(_arguments())
    except ConvsvcError as error:
        print(f"\nerror: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
