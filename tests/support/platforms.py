"""Skipping what this machine, or the chosen Kubernetes, cannot do."""

import functools
import re
import subprocess
import sys

import pytest

from convsvc.sandbox.tools import tool

MEMORY_LIMIT = "a memory limit that the kernel enforces"
SERVICE_ADDRESSES = "loopback addresses besides 127.0.0.1"
SUBREAPER = "a process that adopts orphans"


def needs_linux(facility):
    if sys.platform != "linux":
        pytest.skip(f"needs {facility}, which only Linux has")


def needs_kubernetes(minor, feature):
    if kubernetes_minor() < minor:
        pytest.skip(f"needs Kubernetes 1.{minor} for {feature}, and this is 1.{kubernetes_minor()}")


@functools.cache
def kubernetes_minor():
    printed = subprocess.check_output([tool("kube-apiserver"), "--version"], text=True)
    return int(re.search(r"v1\.(\d+)", printed)[1])
