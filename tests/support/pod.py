"""One pod as a process, in a mount namespace that has its volumes at their paths.

This checkout's `convsvc` stands in for the image. The one thing added to the pod's arguments is
`--host`, its loopback address.
"""

import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from convsvc.kube.units import read_quantity

REPOSITORY = Path(__file__).parents[2]
UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
# What the interpreter needs of this machine. /etc and /var stay out, to take the pod's mounts.
SYSTEM = ["/bin", "/lib", "/lib64", "/usr", "/dev", "/proc", "/sys"]
PYTHON = [sys.base_prefix, sys.prefix, REPOSITORY]
# Plain HTTP: verify=False only saves loading the trust store.
_PROBES = httpx2.Client(timeout=30, trust_env=False, verify=False)


def can_run_pods():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


class Pod:
    def __init__(self, document, folder, *, address, api_url, volumes, mounted):
        """`volumes` has files by volume name, `mounted` by the path of a folder of the image."""
        self.name = document["metadata"]["name"]
        self.namespace = document["metadata"]["namespace"]
        self.labels = document["metadata"]["labels"]
        self.address = address
        self.ready = self.terminating = False
        (self._container,) = document["spec"]["containers"]
        self._folder = folder
        self._files = {}
        self._revision = 0

        mounts = {m["mountPath"]: m["name"] for m in self._container.get("volumeMounts", [])}
        for index, (path, files) in enumerate(mounted.items()):
            mounts[path] = f"image-{index}"
            volumes = {**volumes, mounts[path]: files}
        for name in mounts.values():
            (folder / name).mkdir(parents=True)
        self.update(volumes)

        api = urlsplit(api_url)
        environment = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "HOSTNAME": self.name,
            "KUBERNETES_SERVICE_HOST": api.hostname,
            "KUBERNETES_SERVICE_PORT": str(api.port),
            "PYTHONPATH": str(REPOSITORY),
            **{entry["name"]: self._value_of(entry) for entry in self._container.get("env", [])},
        }
        command = [sys.executable, "-m", "convsvc", *self._container["args"]]
        if self._container["args"][0] == "serve":
            command.append(f"--host={address}")
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [*UNSHARE, "sh", "-ec", self._script(mounts, command)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _value_of(self, variable):
        """Return a variable's value. The kubelet rounds a CPU limit up to whole cores."""
        if "value" in variable:
            return variable["value"]
        if variable["valueFrom"].get("fieldRef", {}).get("fieldPath") == "metadata.name":
            return self.name
        reference = variable["valueFrom"]["resourceFieldRef"]
        assert reference["divisor"] == "1"
        limits, resource = self._container["resources"]["limits"], reference["resource"]
        return str(math.ceil(read_quantity(limits[resource.removeprefix("limits.")])))

    def _script(self, mounts, command):
        root = self._folder / "root"
        root.mkdir()
        binds = {path: self._folder / name for path, name in mounts.items()}
        binds |= {str(path): path for path in SYSTEM + PYTHON if Path(path).exists()}
        lines = [["mount", "-t", "tmpfs", "root", root]]
        for path, source in sorted(binds.items()):  # Parents first.
            lines.append(["mkdir", "-p", f"{root}{path}"])
            lines.append(["mount", "--rbind", source, f"{root}{path}"])
        if self._container["securityContext"]["readOnlyRootFilesystem"]:
            lines.append(["mount", "-o", "remount,bind,ro", root])
        lines.append(["exec", "chroot", root, *command])
        return "\n".join(shlex.join(map(str, line)) for line in lines)

    def update(self, volumes):
        """Write volumes that changed as the kubelet does: a new folder, then one link swapped."""
        for name, files in volumes.items():
            if files == self._files.get(name):
                continue
            self._revision += 1
            volume, data = self._folder / name, f"..{self._revision}"
            (volume / data).mkdir()
            for path, content in files.items():
                (volume / data / path).write_bytes(content)
            (volume / "..data_tmp").symlink_to(data)
            (volume / "..data_tmp").replace(volume / "..data")
            before = self._files.get(name, {})
            for path in files.keys() - before.keys():
                (volume / path).symlink_to(f"..data/{path}")
            for path in before.keys() - files.keys():
                (volume / path).unlink()
            self._files[name] = files

    def port(self, name_or_number):
        named = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        return named.get(name_or_number, name_or_number)

    def get(self, port, path):
        url = f"http://{self.address}:{self.port(port)}{path}"
        return _PROBES.get(url, headers={"Connection": "close"})

    def passes(self, probe):
        try:
            request = self._container[probe]["httpGet"]
            return self.get(request["port"], request["path"]).is_success
        except httpx2.TransportError:
            return False

    def status(self, ip):
        code = self.process.poll()
        kinds = ["readiness"] if self.ready else ["startup", "liveness", "readiness"]
        probes = [f"{kind}Probe" for kind in kinds]
        self.ready = code is None and all(self.passes(p) for p in probes if p in self._container)
        return {
            "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
            "podIP": ip,
            "podIPs": [{"ip": ip}],
            "conditions": [{"type": "Ready", "status": str(self.ready)}],
        }

    def terminate(self):
        if not self.terminating:
            self.terminating = True
            self.process.terminate()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self._folder / "log").read_text()
