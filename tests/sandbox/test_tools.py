import hashlib
import io
import os
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from convsvc.errors import ConvsvcError
from convsvc.sandbox import conda, envtest, tools
from convsvc.sandbox.tools import MissingProgram, tool
from tests.support.network import listening


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Linux on x86-64, with an empty cache and a channel that has no packages."""
    (tmp_path / "channel/noarch").mkdir(parents=True)
    (tmp_path / "channel/noarch/repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(conda, "CHANNEL", (tmp_path / "channel").as_uri())
    monkeypatch.setattr(tools, "PLATFORM", "linux-amd64")
    monkeypatch.setattr(tools, "_CHOSEN_VERSION", None)
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def archive(machine, tmp_path, monkeypatch):
    """An Arm Mac, and the file behind its download: scripts that print their names."""
    release = f"envtest-v{envtest.VERSION}"
    path = tmp_path / "site" / release / f"{release}-darwin-arm64.tar.gz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as tar:
        for name in envtest.PROGRAMS:
            script = f"#!/bin/sh\necho {name}".encode()
            member = tarfile.TarInfo(f"controller-tools/envtest/{name}")
            member.size = len(script)
            tar.addfile(member, io.BytesIO(script))
    monkeypatch.setattr(tools, "PLATFORM", "darwin-arm64")
    checksum = hashlib.sha512(path.read_bytes()).hexdigest()
    monkeypatch.setitem(envtest.SHA512, "darwin-arm64", checksum)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Redirecting(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/releases/"):
                return super().do_GET()
            self.send_response(302)  # As GitHub does.
            self.send_header("Location", self.path.removeprefix("/releases"))
            self.end_headers()

    with listening(partial(Redirecting, directory=tmp_path / "site")) as port:
        monkeypatch.setattr(envtest, "RELEASES", f"http://127.0.0.1:{port}/releases")
        yield path


def test_kubectl_has_the_pinned_version(monkeypatch, tmp_path):
    if os.environ.get("KUBEBUILDER_ASSETS"):
        pytest.skip("KUBEBUILDER_ASSETS may hold any version")
    printed = subprocess.check_output(
        [tool("kubectl"), "version", "--client"], text=True, env={"HOME": str(tmp_path)}
    )
    pinned = envtest.VERSION if "envtest" in str(tool("kubectl")) else tools.KUBERNETES_VERSION
    assert f"v{pinned}" in printed


def test_assets_come_first(tmp_path, monkeypatch):
    (tmp_path / "etcd").touch()
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    assert tool("etcd") == tmp_path / "etcd"


def test_a_mistyped_assets_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "typo"))
    with pytest.raises(ConvsvcError, match="typo, which is not a folder"):
        tool("etcd")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ConvsvcError, match="has no 'kind'; it has etcd, kube-apiserver"):
        tool("kind")


def test_a_cache_that_cannot_be_written_is_named(tmp_path, machine):
    (tmp_path / "convsvc").touch()
    with pytest.raises(ConvsvcError, match="XDG_CACHE_HOME"):
        tool("etcd")


def test_an_interrupted_fetch_is_redone_once_for_all_who_ask(monkeypatch, machine):
    fetches = []

    def install(package, version, prefix):
        fetches.append(package)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / package).touch()
        if len(fetches) == 1:
            raise KeyboardInterrupt
        time.sleep(0.2)  # Lets the others arrive meanwhile.

    monkeypatch.setattr(conda, "install", install)
    with pytest.raises(KeyboardInterrupt):
        tool("etcd")
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(tool, ["etcd"] * 4))
    assert (len(fetches), len(paths)) == (2, 1)


def test_one_archive_gives_another_platform_its_three_programs(archive):
    tool("etcd")
    archive.unlink()
    for name in envtest.PROGRAMS:
        assert subprocess.check_output([tool(name)], text=True) == f"{name}\n"


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        pytest.param(lambda path: os.truncate(path, 99), "not have the pinned SHA-512", id="cut"),
        pytest.param(os.unlink, "cannot fetch .*: HTTP 404", id="gone"),
    ],
)
def test_a_bad_download_is_an_error_and_leaves_no_program(archive, tmp_path, damage, problem):
    damage(archive)
    with pytest.raises(ConvsvcError, match=f"{problem}.*KUBEBUILDER_ASSETS") as caught:
        tool("etcd")
    assert caught.type is not MissingProgram
    assert not list(tmp_path.glob("convsvc/*/bin/*"))


def test_what_is_not_built_for_a_platform_comes_from_path(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "PLATFORM", "linux-arm64")
    with pytest.raises(MissingProgram, match=r"no prometheus 2\.34\.0 for linux-arm64.* on PATH"):
        tool("prometheus")
    (tmp_path / "prometheus").touch(0o755)
    assert tool("prometheus") == tmp_path / "prometheus"


@pytest.mark.parametrize(
    ("platform", "chosen", "channel", "problem"),
    [
        pytest.param("linux-amd64", None, "channel", "has no kubernetes-server", id="no build"),
        pytest.param("linux-amd64", None, "nowhere", "cannot fetch", id="no channel"),
        pytest.param("linux-arm64", None, "nowhere", "cannot fetch", id="no channel on Arm"),
        pytest.param("linux-arm64", tools.KUBERNETES_VERSION, "channel", "SANDBOX_", id="chosen"),
    ],
)
async def test_a_failed_fetch_is_no_reason_to_skip_or_to_run_another_version(
    platform, chosen, channel, problem, machine, tmp_path, monkeypatch
):
    monkeypatch.setattr(tools, "PLATFORM", platform)
    monkeypatch.setattr(tools, "_CHOSEN_VERSION", chosen)
    monkeypatch.setattr(conda, "CHANNEL", (tmp_path / channel).as_uri())
    (tmp_path / "kube-scheduler").touch(0o755)
    with pytest.raises(ConvsvcError, match=problem) as caught:
        tool("kube-scheduler")
    assert caught.type is not MissingProgram


def test_a_test_that_lacks_a_program_skips_and_says_so(machine, pytester, monkeypatch, request):
    monkeypatch.setattr(tools, "PLATFORM", "linux-arm64")
    pytester.makeconftest((request.config.rootpath / "tests/conftest.py").read_text())
    pytester.makepyfile("""
        import pytest
        from convsvc.sandbox.tools import tool

        @pytest.fixture(scope="module")
        def helm(): tool("helm")

        def test_in_a_fixture(helm): pass
        def test_in_that_fixture_again(helm): pass
        def test_in_the_test(): tool("prometheus")
        def test_another_error(): tool("kind")
    """)
    result = pytester.runpytest_inprocess("-rs", "-pno:asyncio", "-pno:aiohttp", "-pno:timeout")
    result.assert_outcomes(skipped=3, failed=1)
    result.stdout.fnmatch_lines(["SKIPPED*has no prometheus 2.34.0 for linux-arm64*"])
