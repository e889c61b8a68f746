import ipaddress
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from convsvc.errors import ConvsvcError
from convsvc.sandbox.cluster import Sandbox
from tests.support.polling import eventually


def test_a_service_has_a_loopback_address(sandbox):
    assert ipaddress.ip_address(sandbox.add_service("sandbox-test", "hook", 9443)).is_loopback


def test_a_service_account_has_only_its_own_rights(sandbox):
    kubeconfig = sandbox.kubeconfig_for("default", "sandbox-test")
    with pytest.raises(subprocess.CalledProcessError, match='sandbox-test" cannot list'):
        sandbox.kubectl("--kubeconfig", kubeconfig, "get", "secrets")


def test_a_second_sandbox_from_start_to_end(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "users-own"))
    monkeypatch.setenv("ETCD_DATA_DIR", "etcd refuses to start with both this and the flag")
    before = set(psutil.Process().children())
    with Sandbox() as box:
        box.kubectl("create", "namespace", "second")
        assert "NotFound" in sandbox.kubectl("get", "namespace", "second", check=False).stderr

        box.stop_api_server()
        assert "refused" in box.kubectl("get", "namespaces", check=False).stderr
        box.start_api_server()
        box.start_controller_manager("serviceaccount")
        eventually(lambda: box.kubectl("get", "serviceaccounts", "-n", "second").stdout)

        started = set(psutil.Process().children()) - before
        connections = [each for process in started for each in process.net_connections()]
        addresses = {end.ip for each in connections for end in (each.laddr, each.raddr) if end}
        assert addresses == {"127.0.0.1"}
    assert not any(process.is_running() for process in started)
    assert not box.folder.exists()
    assert not list(tmp_path.iterdir())


def test_a_failed_start_quotes_the_program_and_leaves_nothing():
    before = set(psutil.Process().children())
    with (
        pytest.raises(ConvsvcError, match=r"kube-apiserver exited .* unknown flag: --typo"),
        Sandbox(api_server_args=["--typo"]),
    ):
        pass
    assert set(psutil.Process().children()) <= before


def test_the_manuals_example(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "sandbox.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
