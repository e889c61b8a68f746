import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from convsvc.sandbox.tools import tool
from tests.node.kind import Kind
from tests.node.own_node import obstacle, own_node
from tests.node.site import IMAGE, Site
from tests.support.chart import REPOSITORY
from tests.support.polling import eventually


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A cluster that has the image built from the Dockerfile."""
    with ExitStack() as stack:
        if name := os.environ.get("CONVSVC_KIND_CLUSTER"):
            cluster = Kind(name, tmp_path_factory.mktemp("kind"))
        elif why := obstacle():
            pytest.skip(f"this machine cannot host a node: {why}")
        else:
            cluster = stack.enter_context(own_node())
        cluster.build(IMAGE, REPOSITORY / "Dockerfile", REPOSITORY)
        cluster.load(IMAGE)
        cluster.client = stack.enter_context(_client(cluster))
        yield cluster


@contextmanager
def _client(cluster):
    """Yield an HTTP client that leaves the login to kubectl."""
    socket = cluster.folder / "proxy.sock"
    command = [tool("kubectl"), f"--kubeconfig={cluster.kubeconfig}", "proxy", "-u", socket.name]
    with subprocess.Popen(command, cwd=cluster.folder, stdout=subprocess.DEVNULL) as proxy:
        try:
            eventually(socket.exists)
            transport = httpx2.HTTPTransport(uds=str(socket))
            options = {"base_url": "http://localhost", "trust_env": False, "timeout": 70}
            with httpx2.Client(transport=transport, **options) as client:
                yield client
        finally:
            proxy.kill()


@pytest.fixture
def site(cluster, tmp_path):
    site = Site(f"e2e-{secrets.token_hex(3)}", cluster, tmp_path)
    yield site
    site.remove()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" and report.failed and (site := item.funcargs.get("site")):
        report.sections.append(("The installation", site.describe()))
    return report
