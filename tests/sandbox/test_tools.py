import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from convsvc.errors import ConvsvcError
from convsvc.sandbox import tools
from convsvc.sandbox.tools import tool


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_kubectl_has_the_pinned_version(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    printed = subprocess.check_output(
        [tool("kubectl"), "version", "--client"], text=True, env={"HOME": str(tmp_path)}
    )
    assert f"v{tools.KUBERNETES_VERSION}" in printed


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


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch, empty_cache):
    (tmp_path / "convsvc").touch()
    with pytest.raises(ConvsvcError, match="XDG_CACHE_HOME"):
        tool("etcd")


def test_an_interrupted_fetch_is_redone_once_for_all_who_ask(monkeypatch, empty_cache):
    fetches = []

    def fetch(name, prefix):
        fetches.append(name)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / name).touch()
        if len(fetches) == 1:
            raise KeyboardInterrupt
        time.sleep(0.2)  # Lets the others arrive meanwhile.

    monkeypatch.setattr(tools, "_fetch", fetch)
    with pytest.raises(KeyboardInterrupt):
        tool("etcd")
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(tool, ["etcd"] * 4))
    assert (len(fetches), len(paths)) == (2, 1)


@pytest.mark.parametrize(
    ("published", "problem"),
    [
        pytest.param(True, "has no etcd 3.4.16 for ", id="no build for this platform"),
        pytest.param(False, "cannot fetch etcd 3.4.16", id="the channel cannot be read"),
    ],
)
async def test_a_failed_fetch_says_what_to_do_instead(
    published, problem, tmp_path, monkeypatch, empty_cache
):
    channel = tmp_path / "channel"
    if published:
        (channel / "noarch").mkdir(parents=True)
        (channel / "noarch" / "repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(tools, "CHANNEL", channel.as_uri())
    with pytest.raises(ConvsvcError, match=f"{problem}.*KUBEBUILDER_ASSETS"):
        tool("etcd")
