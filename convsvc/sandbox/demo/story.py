"""The demo from its start to its end, on one real API server."""

import contextlib
import shutil
import signal
import sys

from convsvc.plugins.discovery import bundled_folder
from convsvc.sandbox.cluster import Sandbox
from convsvc.sandbox.demo.converter import NEW, ConverterDemo
from convsvc.sandbox.demo.proxy import ProxyDemo
from convsvc.sandbox.demo.screen import Screen
from convsvc.sandbox.service import LocalService
from convsvc.sandbox.tools import tool


def run(*, keep: bool) -> None:
    screen = Screen()
    screen.step("Start a Kubernetes API server, and convsvc")
    with contextlib.ExitStack() as stack:
        box = stack.enter_context(Sandbox())
        screen.say(f"A real kube-apiserver and etcd are running at {box.url}.")
        # Its first read takes 30 s, which pass while the converter is shown.
        proxy = ProxyDemo(screen, box, stack)
        folder = box.folder / "converters"
        shutil.copytree(bundled_folder() / "subnetwork", folder, copy_function=shutil.copyfile)
        service = stack.enter_context(LocalService("--converters", folder))
        screen.output(f"convsvc is serving conversions at {service.url}.", style="")

        demo = ConverterDemo(screen, box, service, folder / "converter.py")
        demo.install()
        demo.read_both_versions()
        demo.edit_without_loss()
        demo.stall()
        demo.refuse()
        demo.repair()
        proxy.show()
        if keep:
            _stay(demo)
        else:
            screen.say("That is all. To try kubectl yourself, run `convsvc demo --keep`.", "bold")


def _stay(demo: ConverterDemo) -> None:
    screen = demo.screen
    screen.step("Your turn")
    screen.say("In another terminal:")
    screen.command("export", f"KUBECONFIG={demo.box.kubeconfig}")
    screen.command(str(tool("kubectl")), "get", NEW, "-o", "yaml")
    screen.command(sys.executable, "-m", "convsvc", "doctor")
    screen.say(f"Edit {demo.converter}, and convsvc reloads it.")
    screen.say("Press Ctrl-C here to stop and remove it all.", "bold")
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            signal.pause()
