"""Puts a run's results into docs/performance.md."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from convsvc.errors import ConvsvcError
from convsvc.sandbox.tools import KUBERNETES_VERSION, tool

from .plot import svg
from .results import Row, markdown, resources_table, results_table

_START, _END = "<!-- results: written by the benchmark -->", "<!-- end of results -->"


def describe_machine() -> str:
    """Return the hardware and the versions that the figures depend on."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    go = subprocess.check_output([tool("go"), "env", "GOVERSION"], text=True).strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"CPython {platform.python_version()}, Go {go.removeprefix('go')}, "
        f"Kubernetes {KUBERNETES_VERSION}"
    )


def write_page(page: Path, rows: Sequence[Row], caption: str) -> None:
    """Replace what stands between the page's two markers, and write the plot beside it."""
    before, _, rest = page.read_text().partition(_START)
    _, end, after = rest.partition(_END)
    if not end:
        raise ConvsvcError(f"{page} lacks its markers. Fix: add {_START} and {_END}.")
    plot = page.with_suffix(".svg")
    plot.write_text(svg(rows))
    parts = [
        _START,
        caption,
        f"![convsvc's time over Go's, for each case]({plot.name})",
        markdown(results_table(rows)),
        markdown(resources_table(rows)),
        _END,
    ]
    page.write_text(before + "\n\n".join(parts) + after)
