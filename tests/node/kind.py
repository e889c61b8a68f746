"""A kind cluster that the user has made and named, in place of a node of our own."""

from tests.node.debian import run


class Kind:
    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.kubeconfig = folder / "kubeconfig"
        # Asked of kind by name, so that no other cluster of the user's can be meant.
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(run("kind", "get", "kubeconfig", f"--name={name}"))

    def on_node(self, *command):
        """Run a command where the API server runs."""
        return run("docker", "exec", f"{self.name}-control-plane", *command)

    def build(self, image, dockerfile, context):
        run("docker", "build", f"--tag={image}", f"--file={dockerfile}", context)

    def load(self, image):
        run("kind", "load", "docker-image", image, f"--name={self.name}")
