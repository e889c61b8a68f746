"""Package the chart of a release, with the release's image as its default."""

import argparse
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

import yaml

from convsvc.sandbox.tools import tool

CHART = Path(__file__).resolve().parent / "chart"
PYPROJECT = CHART.parents[1] / "pyproject.toml"
_REPOSITORY = "\n  repository: convsvc\n"


def package(tag: str, registry: str, destination: str) -> None:
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    versions = {
        "the version in pyproject.toml": tomllib.loads(PYPROJECT.read_text())["project"]["version"],
        "the chart's version": chart["version"],
        "the chart's appVersion": chart["appVersion"],
    }
    if differing := [f"{name} is {its}" for name, its in versions.items() if tag != f"v{its}"]:
        problem = f"TAG is {tag!r}, but {', '.join(differing)}"
        raise SystemExit(f"{problem}. Fix: make them agree, with a v before the tag's number.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*(/[a-z0-9][a-z0-9._-]*)*", registry):
        fix = "give a host and any path in lower case, such as registry.example.com/team"
        raise SystemExit(f"REGISTRY is {registry!r}. Fix: {fix}.")
    with tempfile.TemporaryDirectory() as folder:
        values = shutil.copytree(CHART, Path(folder, "chart")) / "values.yaml"
        before, after = values.read_text().split(_REPOSITORY)  # As text, to keep the comments.
        values.write_text(f"{before}\n  repository: {registry}/convsvc\n{after}")
        command = [tool("helm"), "package", values.parent, f"--destination={destination}"]
        subprocess.run(list(map(str, command)), check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("tag", "registry", "destination"):
        parser.add_argument(argument)
    package(**vars(parser.parse_args()))
