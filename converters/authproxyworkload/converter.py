"""The Cloud SQL Auth Proxy Operator's AuthProxyWorkload: each version has fields of its own."""

from convsvc import Converter, Version, added, each, removed

converter = Converter(
    "cloudsql.cloud.google.com/AuthProxyWorkload",
    Version("v1alpha1"),
    Version(
        "v1",
        removed("spec.workloadSelector.namespace"),
        added("spec.authProxyContainer.adminServer"),
        added("spec.authProxyContainer.rolloutStrategy"),
        added("spec.authProxyContainer.telemetry"),
        added("spec.authProxyContainer.resources.claims"),
        added("spec.authProxyContainer.container.resources.claims"),
        added("spec.authProxyContainer.container.resizePolicy"),
        added("spec.authProxyContainer.container.restartPolicy"),
        each(
            "spec.instances",
            added("psc"),
            added("unixSocketPath"),
            added("unixSocketPathEnvName"),
            # The CRD declares no list key. This one keeps each value with its own database.
            key="connectionString",
        ),
    ),
    crd="crd.yaml",
    # Only v1 validates these two. No step could make an invalid value right.
    accept=["narrower spec.instances[].connectionString", "narrower spec.instances[].port"],
)
