"""Findings about admission webhooks: the checks of a conversion webhook, leftovers, and OLM."""

import asyncio

from msgspec.structs import replace

from convsvc.cluster.canary import GROUP_SUFFIX
from convsvc.cluster.doctor.checks import bundle, calls, olm, service
from convsvc.cluster.doctor.observe.admission import (
    AdmissionProbe,
    AdmissionState,
    requests_of,
    states_of,
)
from convsvc.cluster.doctor.observe.state import ClusterCache, CrdState, checking
from convsvc.cluster.doctor.report import Finding, Severity, SkippedCheck, command
from convsvc.cluster.dry_run import Requests
from convsvc.cluster.owners import CSVS
from convsvc.kube.crd import Crd, ServiceRef, same_webhook, target_of
from convsvc.kube.values import JsonObject
from convsvc.text import some

_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
# The findings whose own commands end the fault.
_REPAIRED = ("service-port-missing", "untrusted", "ca-bundle-")


async def observe(
    cache: ClusterCache,
    requests: Requests,
    crds: list[Crd],
    skipped: list[SkippedCheck],
    named: bool,
) -> list[AdmissionState]:
    """Probe every configuration, or those that cover a `named` CRD or share its Service."""
    states = []
    for kind in _KINDS:
        with checking(f"{kind}s", skipped):
            for each in await cache.items(f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s"):
                hooks = each.get("webhooks", [])
                if not named or any(_concerns(hook, crd) for hook in hooks for crd in crds):
                    states += states_of({**each, "webhooks": hooks, "kind": kind}, cache)
    probe = AdmissionProbe(requests, crds)
    await asyncio.gather(*(probe.run(state) for state in states if not _is_guard(state)))
    return states


async def check(state: AdmissionState, crds: list[CrdState]) -> list[Finding]:
    target, findings = state.target, []
    assert target
    sharing = [each for each in crds if same_webhook(each.target, target)]
    state.answers_elsewhere = any(each.conversions for each in sharing)
    with checking(f"the Service of {state.name}", state.skipped):
        if isinstance(target, ServiceRef) and await state.cache.find(target.api_path) is None:
            state.skipped.clear()
            return [_left_behind(state, target)]
        # The findings of a guard's CRDs cover its Service and its caBundle.
        if not (_is_guard(state) and (sharing or not isinstance(target, ServiceRef))):
            findings += await service.check(state)
    if not _is_guard(state):
        findings += await bundle.check(state)
        causes = {failure.cause: failure for failure in reversed(state.failures)}
        findings += [await calls.failed_call(state, failure) for failure in causes.values()]
    findings = [_as_admission(state, finding) for finding in calls.without_effects(findings)]
    if any(finding.severity is Severity.ERROR for finding in findings):
        state.skipped.clear()
    with checking(f"the OperatorGroup of {state.name}", state.skipped):
        findings += await _olm_scoped(state)
    return findings


def _as_admission(state: AdmissionState, finding: Finding) -> Finding:
    names = some([hook["name"] for hook in state.hooks])
    if finding.severity is Severity.ERROR and not finding.id.startswith(_REPAIRED):
        # `failurePolicy: Ignore` would not overrule a denial, nor spare the wait for a silent port.
        way_out = state.patch_hooks({"matchConditions": [{"name": "off", "expression": "false"}]})
        meanwhile = "The last command turns the webhook off, until you remove that condition:"
        fix = f"{finding.fix.rstrip('.:')}. {meanwhile}"
        finding = replace(finding, fix=fix, commands=(*finding.commands, way_out))
    return replace(
        finding,
        id=f"admission-{finding.id}",
        summary=f"{state.configuration['kind']} {state.name} ({names}): {finding.summary}",
        objects=(f"{state.resource}/{state.name}",),
        blocks_cluster=finding.severity is Severity.ERROR and _takes_built_ins(state),
    )


def _left_behind(state: AdmissionState, ref: ServiceRef) -> Finding:
    if len(state.hooks) == len(state.configuration["webhooks"]):
        removal = command("kubectl", "delete", state.resource, state.name)
    else:  # Delete only the dead webhooks, by name, and leave those that work.
        removal = state.patch_hooks({"$patch": "delete"})
    return Finding(
        id="admission-service-missing",
        severity=state.severity,
        summary=f"{state.configuration['kind']} {state.name} calls a Service that is gone.",
        evidence=f"There is no Service {ref.namespace}/{ref.name} for "
        f"{some([each['name'] for each in state.hooks])} "
        f"(failurePolicy: {'Fail' if state.blocking else 'Ignore'}).",
        affected=state.affected(),
        fix="Install its owner again or, if that is gone for good, remove what it left:",
        commands=(removal,),
        objects=(f"{state.resource}/{state.name}",),
        blocks_cluster=_takes_built_ins(state),
    )


async def _olm_scoped(state: AdmissionState) -> list[Finding]:
    """Find a webhook to which OLM gave its OperatorGroup's namespaces as a selector."""
    kind, labels = state.configuration["kind"], state.configuration["metadata"].get("labels", {})
    scoped = [each for each in state.hooks if each.get("namespaceSelector")]
    namespace, owner = map(labels.get, ("olm.owner.namespace", "olm.owner"))
    if not (scoped and namespace and owner):
        return []
    if (group := await olm.scoped_group(state.cache, namespace)) is None:
        return []
    csv = await state.cache.find(f"{CSVS.format(namespace)}/{owner}")
    summary = f"OLM has limited {kind} {state.name} to some namespaces."
    source = olm.describe(namespace, group)
    evidence = f"It belongs to {owner}, and OLM sets its namespaceSelector from {source}."
    affected = f"In every other namespace, a {requests_of(scoped)} skips the webhook."
    remedy, objects = olm.widen(namespace, group, csv), (f"{state.resource}/{state.name}",)
    return [Finding("olm-scoped", Severity.WARNING, summary, evidence, affected, *remedy, objects)]


def _is_guard(state: AdmissionState) -> bool:
    return state.name.endswith(GROUP_SUFFIX)


def _takes_built_ins(state: AdmissionState) -> bool:
    """Tell whether Kubernetes' own resources, such as pods, are among those that are refused."""
    groups = (g for hook in state.blocking for r in hook.get("rules", []) for g in r["apiGroups"])
    return any("." not in group or group.endswith(".k8s.io") for group in groups)


def _concerns(webhook: JsonObject, crd: Crd) -> bool:
    target = target_of({"webhook": webhook})
    if isinstance(target, ServiceRef) and crd.points_at(target):
        return True
    return any(
        {"*", crd.group} & set(rule["apiGroups"])
        and {"*", crd.plural} & {resource.partition("/")[0] for resource in rule["resources"]}
        for rule in webhook.get("rules", [])
    )
