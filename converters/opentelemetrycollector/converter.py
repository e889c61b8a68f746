"""The OpenTelemetry Operator's collector: `config` is YAML text in v1alpha1, data in v1beta1."""

from convsvc import Converter, Step, Version, added, move, parse, removed

ALLOCATOR = "spec.targetAllocator"
PROMETHEUS = f"{ALLOCATOR}.prometheusCR"


def metrics(path: str) -> list[Step]:
    """Return the steps for an `observability.metrics` block; there are two."""
    return [
        move(f"{path}.DisablePrometheusAnnotations", to=f"{path}.disablePrometheusAnnotations"),
        added(f"{path}.extraLabels"),
    ]


def label_selector(path: str) -> list[Step]:
    """Return the steps that turn a map of labels into a label selector."""
    return [move(path, to=f"{path}.matchLabels"), added(f"{path}.matchExpressions")]


converter = Converter(
    "opentelemetry.io/OpenTelemetryCollector",
    Version("v1alpha1"),
    Version(
        "v1beta1",
        parse("spec.config", "yaml"),
        # v1alpha1 has both places, and deprecates the outer one.
        move("spec.minReplicas", to="spec.autoscaler.minReplicas", back=False),
        move("spec.maxReplicas", to="spec.autoscaler.maxReplicas", back=False),
        move("spec.updateStrategy", to="spec.daemonSetUpdateStrategy"),
        *metrics("spec.observability.metrics"),
        *metrics(f"{ALLOCATOR}.observability.metrics"),
        *label_selector(f"{PROMETHEUS}.podMonitorSelector"),
        *label_selector(f"{PROMETHEUS}.serviceMonitorSelector"),
        added("spec.configVersions"),
        added("spec.dnsPolicy"),
        added("spec.hostPID"),
        added("spec.hostUsers"),
        added("spec.ipFamilies"),
        added("spec.ipFamilyPolicy"),
        added("spec.networkPolicy"),
        added("spec.persistentVolumeClaimRetentionPolicy"),
        added("spec.podDnsConfig"),
        added("spec.readinessProbe"),
        added("spec.startupProbe"),
        added(f"{ALLOCATOR}.collectorNotReadyGracePeriod"),
        added(f"{ALLOCATOR}.collectorTargetReloadInterval"),
        added(f"{PROMETHEUS}.allowNamespaces"),
        added(f"{PROMETHEUS}.denyNamespaces"),
        added(f"{PROMETHEUS}.evaluationInterval"),
        added(f"{PROMETHEUS}.podMonitorNamespaceSelector"),
        added(f"{PROMETHEUS}.probeNamespaceSelector"),
        added(f"{PROMETHEUS}.probeSelector"),
        added(f"{PROMETHEUS}.scrapeConfigNamespaceSelector"),
        added(f"{PROMETHEUS}.scrapeConfigSelector"),
        added(f"{PROMETHEUS}.scrapeProtocols"),
        added(f"{PROMETHEUS}.serviceMonitorNamespaceSelector"),
        removed("status.messages"),
        removed("status.replicas"),
    ),
    crd="crd.yaml",
    # Only v1beta1 validates these. No step could make an invalid value right.
    accept=[
        "narrower spec.autoscaler.minReplicas",
        "narrower spec.autoscaler.maxReplicas",
        "narrower spec.config",
    ],
)
