"""`convsvc serve`. Its flags are the fields of `Settings`, which holds their types and defaults."""

import dataclasses
import inspect
from typing import Annotated, Any

import typer

from convsvc.cli.options import Context, Kubeconfig
from convsvc.cli.start import start
from convsvc.server.settings import Settings

EXAMPLES = [
    "convsvc serve --bundled",
    "convsvc serve --converters ./converters --cert-dir /etc/convsvc/tls --timeout 500ms",
    "convsvc serve --converters ./converters --preflight",
    "convsvc serve --upstream example.com/Pen=https://old.example.com/ --upstream-ca-file ca.crt",
]

# For each panel of --help, its settings: the placeholder of the value, and the help.
_HELP: dict[str, dict[str, tuple[str | None, str]]] = {
    "Converters": {
        "converters": ("PATH", "A converter's file, or a folder of them; reloaded on change."),
        "bundled": (None, "Add the converters that ship with convsvc."),
        "require_all": (None, "Stay unready if any converter fails to load."),
        "quarantine": (
            "GROUP/VERSION/KIND",
            "Serve an object that cannot be converted to this version without the fields that "
            "failed, and label it. Not for the storage version.",
        ),
        "stash_format": ("N", "Refuse to start unless this release writes that stash format."),
    },
    "Another webhook": {
        "upstream": (
            "GROUP/KIND[=URL]",
            "Have this webhook answer for a kind. Without a URL, the one that its CRD in --wire "
            "has, or had before `wire --take-over`.",
        ),
        "upstream_ca_file": ("[GROUP/KIND=]FILE", "The upstream's CA; read again on change."),
        "upstream_ca_secret": (
            "[GROUP/KIND=]NS/NAME[:KEY]",
            "The upstream's CA, in a Secret. The key is ca.crt by default.",
        ),
    },
    "Limits": {
        "timeout": ("TIME", "The deadline of a review."),
        "load_timeout": ("TIME", "The deadline for loading one source, and for one sample."),
        "workers": ("N", "Worker processes, beside a spare. By default --cpu-limit, from 2 to 8."),
        "cpu_limit": ("CORES", "The container's CPU limit, which the chart passes."),
        "memory_limit": ("SIZE", "The limit of all processes together. By default the cgroup's."),
        "worker_memory": ("SIZE", "The most memory that one worker may take."),
    },
    "Process": {
        "host": ("HOST", "The address to listen on. By default all in a cluster, else 127.0.0.1."),
        "port": ("PORT", "The webhook's HTTPS port; 0 picks a free one."),
        "ops_port": ("PORT", "The HTTP port for probes and metrics."),
        "drain_delay": ("TIME", "How long to keep answering after SIGTERM."),
        "log_format": ("FORMAT", "json, text, or auto: text on a terminal."),
        "log_level": ("LEVEL", "debug, info, warning or error."),
    },
    "Certificates and wiring": {
        "cert_dir": ("DIR", "Folder with tls.crt and tls.key; reloaded on change."),
        "client_ca": ("FILE", "Admit only callers with a certificate from this CA."),
        "service": ("NS/NAME[:PORT]", "The Service in front of the pods; turns the canary on."),
        "cert_secret": ("NAME", "Keep certificates in this Secret, in the Service's namespace."),
        "wire": ("CRD", "Point this CRD (plural.group) at the Service once the canary passes."),
        "no_guard": (None, "Do not install or keep the guard's admission webhooks."),
        "canary_period": ("TIME", "Time between canary calls."),
        "leaf_lifetime": ("TIME", "Lifetime of a managed serving certificate."),
        "ca_lifetime": ("TIME", "Lifetime of a managed CA."),
        "ca_overlap": ("TIME", "Time between the steps of a CA rotation."),
    },
    "Preflight": {
        "preflight": (
            None,
            "Load the converters, convert their samples, report and exit. With --service, also "
            "check them against the cluster's CRDs.",
        ),
        "pending": ("CRD", "Let this CRD of --wire be absent, or use another webhook, for now."),
        "pod": ("NAME", "The pod that this runs in. Test that the API server reaches its --port."),
        "replicas": ("N", "If all passes, undo a `kubectl scale` that Helm would fail on."),
        "accept_difference": ("PATH", "Let a converter differ here from the upstream before it."),
        "no_comparison": (None, "Let a converter replace an upstream without comparing them."),
    },
}


def command(**flags: object) -> None:
    """Answer the API server's conversion requests.

    Each flag is also a variable, such as CONVSVC_OPS_PORT. Times are seconds, or Go durations.
    """
    start(flags)


def _option(panel: str, name: str, placeholder: str | None, text: str) -> Any:
    """Return a setting's annotation for typer. Values stay text, for `Settings` to check."""
    field = next(field for field in dataclasses.fields(Settings) if field.name == name)
    repeatable = field.default == ()
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=f"{text} Repeatable." if repeatable else text,
        metavar=placeholder,
        show_default=field.metadata["shown"] if field.default else False,
        rich_help_panel=panel,
    )
    value = bool if field.type is bool else list[str] if repeatable else str
    return Annotated[value | None, option]


_OPTIONS = {
    name: _option(panel, name, *words)
    for panel, settings in _HELP.items()
    for name, words in settings.items()
} | {"kubeconfig": Kubeconfig, "context": Context}
_PARAMETERS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
    for name, option in _OPTIONS.items()
]
# typer reads a command's flags from its signature.
command.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
