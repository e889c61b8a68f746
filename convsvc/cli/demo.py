"""`convsvc demo`."""

from typer import Option

EXAMPLES = ["convsvc demo", "convsvc demo --keep"]


def command(
    keep: bool = Option(
        False, "--keep", help="Stay up afterwards, for your own kubectl, until Ctrl-C."
    ),
) -> None:
    """Show convsvc at work on a local Kubernetes API server.

    It needs no Docker, no root and no cluster, and leaves your kubeconfig alone.
    """
    from convsvc.sandbox.demo import story

    story.run(keep=keep)
