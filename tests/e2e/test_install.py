"""convsvc, installed outside the checkout with nothing but the dependencies that it declares."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from convsvc.cli.app import COMMANDS
from convsvc.kube import review
from convsvc.sandbox.processes import ProcessGroup
from convsvc.sandbox.tools import tool
from convsvc.tls.issue import new_ca, new_leaf
from tests.support.polling import eventually
from tests.support.shipped import CORPUS_FOLDERS, sample

ROOT = Path(__file__).parents[2]
DIRECT = urllib.request.ProxyHandler({})


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def dependencies(name, extras=()):
    for requirement in map(Requirement, distribution(name).requires or ()):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement.name
            yield from dependencies(requirement.name, requirement.extras)


def empty_environment(folder):
    """Make a virtual environment. The dependencies are linked in, which spares a download."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for found in map(distribution, set(dependencies("convsvc"))):
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(found.locate_file(name))
    return folder / "bin"


def copy_of_the_checkout(folder):
    for name in ("convsvc", "converters"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def git_url(folder):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add all"]):
        run(*git, *command, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [str, git_url], ids=["wheel", "git URL"])
def test_serve_bundled_converts_a_subnetwork(tmp_path, source):
    checkout = copy_of_the_checkout(tmp_path / "checkout")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source(checkout))
    shutil.rmtree(checkout)
    programs = empty_environment(tmp_path / "env")
    [wheel] = tmp_path.glob("*.whl")
    run(*pip, "--python", programs / "python", "install", "--no-index", "--no-compile", wheel)

    for name in COMMANDS if source is str else ():
        plugin = [tool("kubectl"), "convsvc", name, "--help"]
        env = {"PATH": str(programs), "HOME": str(tmp_path)}
        assert f"kubectl convsvc {name}" in subprocess.check_output(plugin, env=env, text=True)

    group = ProcessGroup()
    try:
        ca = new_ca("test", 3600)
        new_leaf(ca, ["127.0.0.1"], 3600).write(group.folder)
        flags = ["--port=0", "--ops-port=0", "--log-format=json", f"--cert-dir={group.folder}"]
        command = (
            [str(programs / "convsvc")] if source is str else [str(tool("kubectl")), "convsvc"]
        )
        env = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "HOME": str(tmp_path)}
        group.start("convsvc", [*command, "serve", "--bundled", *flags], env)
        listening = eventually(lambda: event(group.log("convsvc"), "listening"))

        context = ssl.create_default_context(cadata=ca.cert_pem.decode())
        opener = urllib.request.build_opener(DIRECT, urllib.request.HTTPSHandler(context=context))
        eventually(lambda: ready_converters(opener, listening["ops_url"]) == len(CORPUS_FOLDERS))
        obj = sample("subnetwork", "one-entry")
        body = review.request("1", [obj], "compute.gcp.upbound.io/v1beta2")
        request = urllib.request.Request(
            listening["url"], body, {"Content-Type": "application/json"}
        )
        with opener.open(request, timeout=60) as response:
            [converted] = json.load(response)["response"]["convertedObjects"]
    finally:
        group.close()
    assert [converted["spec"]["forProvider"]["logConfig"]] == obj["spec"]["forProvider"][
        "logConfig"
    ]


def event(log, name):
    lines = [line for line in log.splitlines(keepends=True) if line.endswith("}\n")]
    found = [entry for entry in map(json.loads, lines) if entry["event"] == name]
    assert found, log
    return found[0]


def ready_converters(opener, ops_url):
    with opener.open(f"{ops_url}/metrics", timeout=60) as response:
        lines = response.read().decode().splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if line.startswith("convsvc_converter_ready")
    )
