"""Trying converters as the service would load them, and with `--service` against the cluster."""

from contextlib import AsyncExitStack

import uvloop

from convsvc.cluster.client import connect
from convsvc.cluster.crds import list_crds
from convsvc.errors import ConvsvcError
from convsvc.kube.crd import Crd, ServiceRef
from convsvc.server.preflight.certificate import judge_certificate
from convsvc.server.preflight.crds import Release
from convsvc.server.preflight.port import try_port
from convsvc.server.preflight.scale import restore_scale
from convsvc.server.preflight.switching import judge_switches
from convsvc.server.preflight.upstreams import judge_upstreams
from convsvc.server.preflight.verdict import PreflightVerdict, failed, passed, warning
from convsvc.server.schemas import ClusterSchemas
from convsvc.server.settings import Settings
from convsvc.server.telemetry.logs import logging_to_stderr
from convsvc.server.telemetry.metrics import Metrics
from convsvc.server.upstream.upstreams import Upstreams
from convsvc.server.workers.generation import Generation, memory_budget

# The calls that an upstream's share must allow for. A comparison makes eight at once.
_CONNECTIONS = 128

# Helm does not record that a rollback's hook has failed, and then refuses every upgrade.
# Another rollback is no way out, since it may be refused too.
_AFTER_A_REFUSAL = (
    "Nothing was changed. If this was a rollback, Helm now lists the release as pending-rollback. "
    "To end that, run `kubectl delete secret -n NAMESPACE "
    "-l owner=helm,name=RELEASE,status=pending-rollback`."
)


def preflight(settings: Settings) -> tuple[list[str], bool]:
    """Return the lines of a report, and whether all passed."""
    # Helm prints the log with the report, where "serving a new certificate" would be untrue.
    level = "warning" if settings.log_level == "info" else settings.log_level
    with logging_to_stderr(settings.log_format, level):
        try:
            verdicts = uvloop.run(_judge(settings))
        except ConvsvcError as error:
            if not settings.pod:
                raise
            verdicts = [failed(str(error))]
    lines, sound = [*map(str, verdicts)], _all_pass(verdicts)
    return lines if sound or not settings.pod else [*lines, _AFTER_A_REFUSAL], sound


async def _judge(settings: Settings) -> list[PreflightVerdict]:
    async with AsyncExitStack() as stack:
        upstreams = Upstreams(settings, Metrics(), memory_budget(settings), _CONNECTIONS)
        stack.callback(upstreams.close)
        if not settings.service:
            generation = await _load(settings, [], stack)
            return [*_of_converters(generation), *await judge_upstreams(upstreams, [])]
        service = ServiceRef.parse(settings.service)
        cluster = await stack.enter_async_context(connect(settings.kubeconfig, settings.context))
        crds = {crd.name: crd for crd in await list_crds(cluster)}
        release = Release(
            service, settings.wire, settings.pending, bool(settings.cert_secret), crds
        )
        generation = await _load(settings, release.served(), stack)
        upstreams.use(cluster)
        followed = [crds[name] for name in settings.wire if name in crds]
        verdicts = [*_of_converters(generation), *await judge_upstreams(upstreams, followed)]
        proxied = {name: kind.info for name, kind in upstreams.kinds.items()}
        verdicts += release.judge(generation.kinds | proxied)
        # cert-manager's folder is absent, since it issues only once the release is applied.
        if settings.cert_dir and settings.cert_dir.is_dir():
            verdicts += judge_certificate(settings.cert_dir, release)
        if settings.pod:
            address = settings.host, settings.port
            verdicts.append(await try_port(cluster, service.namespace, settings.pod, *address))
        if _all_pass(verdicts):
            verdicts += await judge_switches(cluster, release, generation, upstreams, settings)
        if settings.replicas and _all_pass(verdicts):
            verdicts += await restore_scale(cluster, service, settings.replicas)
    return verdicts


async def _load(settings: Settings, crds: list[Crd], stack: AsyncExitStack) -> Generation:
    schemas = ClusterSchemas([crd.name for crd in crds], lambda: None)
    for crd in crds:
        await schemas.update(crd.name, crd)
    generation = await Generation.load(settings, Metrics(), schemas.newest())
    stack.push_async_callback(generation.pool.close)
    if not generation.failures and (problem := generation.unusable()):
        raise ConvsvcError(problem)
    return generation


def _of_converters(generation: Generation) -> list[PreflightVerdict]:
    verdicts = [
        passed(
            f"{name} ({', '.join(info.versions)}) from {info.source}; "
            f"samples converted: {len(info.samples)}"
        )
        for name, info in generation.kinds.items()
        if info.error is None
    ]
    verdicts += (warning(f"--quarantine {text}") for text in generation.quarantine_warnings())
    return [*verdicts, *map(failed, generation.failures.values())]


def _all_pass(verdicts: list[PreflightVerdict]) -> bool:
    return all(verdict.result != "FAILED" for verdict in verdicts)
