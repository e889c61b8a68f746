"""Making the API server call an admission webhook, by creating something in a dry run."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass

from convsvc.cluster.causes import admission_failure
from convsvc.cluster.doctor.observe.state import ClusterCache, FailedCall, WebhookState, checking
from convsvc.cluster.doctor.report import Severity, command
from convsvc.cluster.dry_run import RequestOutcome, Requests
from convsvc.kube.crd import Crd, ServiceRef, ca_bundle_of, target_of
from convsvc.kube.examples import smallest_bodies
from convsvc.kube.selectors import labels_for, selects
from convsvc.kube.values import JsonObject
from convsvc.text import some

_NAME = "convsvc-doctor"
# It meets the `restricted` level of Pod Security.
_POD: JsonObject = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": _NAME,
            "image": "registry.k8s.io/pause:3.10",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
    ],
}
_TEMPLATE = {"metadata": {"labels": {"app": _NAME}}, "spec": _POD}
_WORKLOAD = {"spec": {"selector": {"matchLabels": {"app": _NAME}}, "template": _TEMPLATE}}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_BACKEND = {"service": {"name": _NAME, "port": {"number": 80}}}


@dataclass(frozen=True)
class _ExampleObject:
    group: str
    plural: str
    kind: str
    body: JsonObject
    version: str = "v1"
    namespaced: bool = True


_BUILT_IN = (
    _ExampleObject("", "pods", "Pod", {"spec": _POD}),
    _ExampleObject("", "configmaps", "ConfigMap", {}),
    _ExampleObject("", "secrets", "Secret", {}),
    _ExampleObject("", "services", "Service", {"spec": {"ports": [{"port": 80}]}}),
    _ExampleObject("", "serviceaccounts", "ServiceAccount", {}),
    _ExampleObject("", "persistentvolumeclaims", "PersistentVolumeClaim", {"spec": _CLAIM}),
    _ExampleObject("", "namespaces", "Namespace", {}, namespaced=False),
    _ExampleObject("apps", "deployments", "Deployment", _WORKLOAD),
    _ExampleObject("apps", "statefulsets", "StatefulSet", _WORKLOAD),
    _ExampleObject("apps", "daemonsets", "DaemonSet", _WORKLOAD),
    _ExampleObject(
        "batch", "jobs", "Job", {"spec": {"template": {"spec": _POD | {"restartPolicy": "Never"}}}}
    ),
    _ExampleObject(
        "networking.k8s.io", "ingresses", "Ingress", {"spec": {"defaultBackend": _BACKEND}}
    ),
)


class AdmissionState(WebhookState):
    """Those webhooks of a configuration that share an address and a caBundle."""

    def __init__(
        self, configuration: JsonObject, hooks: list[JsonObject], cache: ClusterCache
    ) -> None:
        first, metadata = {"webhook": hooks[0]}, configuration["metadata"]
        super().__init__(target_of(first), ca_bundle_of(first), metadata, cache)
        self.configuration, self.hooks = configuration, hooks
        self.resource = configuration["kind"].lower()
        self.blocking = [hook for hook in hooks if hook["failurePolicy"] == "Fail"]
        self.severity = Severity.ERROR if self.blocking else Severity.WARNING

    def affected(self) -> str:
        fate = "is refused" if self.blocking else "goes by unchecked"
        return f"Every matching {requests_of(self.blocking or self.hooks)} {fate}."

    def patch_hooks(self, change: JsonObject) -> str:
        patch = {"webhooks": [{"name": hook["name"], **change} for hook in self.hooks]}
        return command("kubectl", "patch", self.resource, self.name, "-p", json.dumps(patch))

    async def patch_client_config(self, change: JsonObject) -> str:
        return self.patch_hooks({"clientConfig": change})


def states_of(configuration: JsonObject, cache: ClusterCache) -> list[AdmissionState]:
    groups: dict[tuple[str, str], list[JsonObject]] = {}
    for hook in configuration["webhooks"]:
        key = str(target_of({"webhook": hook})), hook["clientConfig"].get("caBundle", "")
        groups.setdefault(key, []).append(hook)
    return [AdmissionState(configuration, hooks, cache) for hooks in groups.values()]


def requests_of(webhooks: list[JsonObject]) -> str:
    """Say which requests the webhooks take, such as "CREATE or UPDATE of pods"."""
    rules = [rule for webhook in webhooks for rule in webhook.get("rules", [])]
    operations = sorted({each for rule in rules for each in rule["operations"]})
    resources = {
        f"{resource}.{group}".removesuffix(".")
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    verbs = "write" if "*" in operations or not operations else " or ".join(operations)
    return f"{verbs} of {some(sorted(resources)) or 'nothing'}"


class AdmissionProbe:
    """Sends the dry runs, and records what they show in each `AdmissionState`."""

    def __init__(self, requests: Requests, crds: list[Crd]) -> None:
        self._requests, self._crds = requests, crds
        # Many webhooks take the same request.
        self._sent: dict[str, asyncio.Task[RequestOutcome]] = {}

    async def run(self, state: AdmissionState) -> None:
        async def call(hook: JsonObject) -> None:
            what = f"whether {hook['name']} of {state.name} answers"
            with checking(what, state.skipped):
                if why := await self._call(state, hook):
                    state.skip(what, why)

        await asyncio.gather(*(call(hook) for hook in state.hooks if hook.get("rules")))

    async def _call(self, state: AdmissionState, hook: JsonObject) -> str | None:
        """Return why the webhook was not tested, if it was not."""
        if hook["sideEffects"] not in ("None", "NoneOnDryRun"):
            return "it has side effects, so it takes no dry run"
        why = f"there is no harmless dry run for a {requests_of([hook])}"
        namespace = await self._namespace(state.cache, hook.get("namespaceSelector", {}))
        for example in self._examples(hook):
            labels = labels_for(hook.get("objectSelector", {}))
            if example.kind == "Namespace":
                labels |= labels_for(hook.get("namespaceSelector", {}))
            elif example.namespaced and namespace is None:
                why = "its namespaceSelector matches no namespace"
                continue
            outcome = await self._create(example, namespace, labels, hook["timeoutSeconds"])
            request = f"A dry-run create of a {example.kind}"
            if outcome.error is None:
                return _doubt(state, hook, outcome)
            name, cause = admission_failure(outcome.error)
            if name == hook["name"] and _may_be_from(state, outcome.message):
                if cause:
                    state.failures.append(FailedCall(cause, request, outcome.message))
                state.conversions += cause is None
                return None
            why = f"a dry run ended before its answer: {outcome.error}"
            if name or outcome.timed_out:
                break
        return why

    def _examples(self, hook: JsonObject) -> Iterator[_ExampleObject]:
        for example in _BUILT_IN:
            if _takes(hook, example):
                yield example
        for crd in self._crds:
            for version in sorted(crd.served, key=lambda name: name != crd.storage):
                names = crd.group, crd.plural, crd.kind
                if _takes(hook, _ExampleObject(*names, {}, version, crd.namespaced)):
                    for body in smallest_bodies(crd.schemas[version]):
                        yield _ExampleObject(*names, body, version, crd.namespaced)
                    return

    async def _namespace(self, cache: ClusterCache, selector: JsonObject) -> str | None:
        own = self._requests.cluster.namespace
        if not selector:
            return own
        listed = (each["metadata"] for each in await cache.items("/api/v1/namespaces"))
        active = (each for each in listed if "deletionTimestamp" not in each)
        names = [each["name"] for each in active if selects(selector, each.get("labels", {}))]
        return own if own in names else next(iter(names), None)

    async def _create(
        self, example: _ExampleObject, namespace: str | None, labels: dict[str, str], seconds: int
    ) -> RequestOutcome:
        api_version = f"{example.group}/{example.version}".lstrip("/")
        scope = f"/namespaces/{namespace}" if example.namespaced else ""
        path = f"/{'apis' if example.group else 'api'}/{api_version}{scope}/{example.plural}"
        metadata = {"generateName": f"{_NAME}-", "labels": labels}
        obj = example.body | {"apiVersion": api_version, "kind": example.kind, "metadata": metadata}
        if (key := json.dumps([path, obj, seconds])) not in self._sent:
            # Only after the webhook's own timeout does the API server's error name it.
            sending = self._requests.send(path, obj, extra_seconds=seconds)
            self._sent[key] = asyncio.create_task(sending)
        return await self._sent[key]


def _doubt(state: AdmissionState, hook: JsonObject, outcome: RequestOutcome) -> str | None:
    """Say why a dry run that was admitted shows nothing of this webhook, if that is so."""
    if hook["failurePolicy"] == "Ignore":
        why = "with failurePolicy: Ignore, a dry run passes either way"
        if outcome.seconds >= hook["timeoutSeconds"]:
            why += f"; it took {outcome.seconds:.0f} s, as it would if this webhook were silent"
        return why
    if hook.get("matchConditions"):
        return "a dry run passed, but its matchConditions may have left that out"
    state.conversions += 1
    return None


def _may_be_from(state: AdmissionState, message: str) -> bool:
    """Two configurations may each have a webhook of one name. An error with a URL tells which."""
    target = state.target
    address = target.host if isinstance(target, ServiceRef) else str(target)
    return 'Post "' not in message or address in message


def _takes(hook: JsonObject, example: _ExampleObject) -> bool:
    return any(
        {"*", "CREATE"} & set(rule["operations"])
        and {"*", example.group} & set(rule["apiGroups"])
        and {"*", example.version} & set(rule["apiVersions"])
        and {"*", "*/*", example.plural} & set(rule["resources"])
        and rule.get("scope", "*") in ("*", "Namespaced" if example.namespaced else "Cluster")
        for rule in hook["rules"]
    )
