"""promtool, which conda-forge does not package: the one on PATH, or else Debian's."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from convsvc.sandbox.tools import cache_folder


def promtool(*args, input=None):
    result = subprocess.run([_program(), *args], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@functools.cache
def _program():
    if own := shutil.which("promtool"):
        return own
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on PATH, and there is no apt-get to fetch it with")
    cached = cache_folder() / "promtool"
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            _unpack(Path(folder)).replace(cached)
    return cached


def _unpack(folder):
    """Download the package into `folder`, which needs no root and installs nothing."""
    (folder / "partial").mkdir()
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}"]
    subprocess.run([*apt, "update"], check=True)
    # Since Debian 13 it has a package of its own.
    if subprocess.run([*apt, "download", "promtool"], cwd=folder, capture_output=True).returncode:
        subprocess.run([*apt, "download", "prometheus"], cwd=folder, check=True)
    subprocess.run(["dpkg", "--extract", *folder.glob("*.deb"), folder], check=True)
    return folder / "usr/bin/promtool"
