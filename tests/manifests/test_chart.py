import json
import re
import subprocess
import tomllib

import pytest
import yaml

from convsvc.cluster.canary import canary_crd, canary_group
from convsvc.cluster.wiring.guard import guard_name
from convsvc.engine.stash.format import FORMAT
from convsvc.kube.crd import ServiceRef
from convsvc.kube.guard import configurations
from convsvc.server.settings import Settings
from tests.support.chart import (
    CHART,
    CRD,
    FILES,
    MANIFESTS,
    REPOSITORY,
    VARIANTS,
    example,
    helm,
    one,
    pod_of,
    render,
)
from tests.support.rbac import least_rules

SERVICE = ServiceRef("convsvc-system", "convsvc")


def arguments(found, kind="Deployment", name=None):
    return pod_of(one(found, kind, name))["containers"][0]["args"]


@pytest.fixture(scope="module")
def default():
    return render(*FILES)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_passes_lint(variant):
    result = helm("lint", "--strict", CHART, *VARIANTS[variant])
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("converters.bundled=false", "no converter is set"),
        ("converters.files.a.py=null,converters.bundled=false", "no converter is set"),
        ("converters.files.a.py=./a.py", "use --set-file, not --set"),
        ("converters.files.widget=text", '"widget" is not a file name'),
        ("converters.files.a/b.py=text", '"a/b.py" is not a file name'),
        ("converters.files.a.py=text,converters.existingConfigMap=b", "keep one"),
        ("hostNetwork=true", "the kubelet holds port 10250"),
        ("ports.webhook=8080", "ports.webhook and ports.ops are the same"),
        ("service.port=8080", "service.port and ports.ops are the same"),
        ("ports.webhook=443", "/ports/webhook"),
        ("certificates.source=secret", "set both or neither"),
        ("certificates.secretName=mine", "set both or neither"),
        ("certificates.issuerRef.name=corp", "only for cert-manager"),
        ("certificates.source=certmanager", "/certificates/source"),
        ("pendingCrds={widgets.example.com}", "list it in both"),
        ("crds={Widget}", "/crds/0"),
        ("crds=widgets.example.com", "/crds"),
        ("migrations.jobs[0].keep=v2", "/migrations/jobs/0"),
        (
            "migrations.jobs[0].crd=a.b.c,migrations.jobs[0].retire={v1},migrations.jobs[0].keep=v2",
            "keep",
        ),
        ("extraArgs={--no-guard}", "set guard.enabled=false"),
        ("replicaCount=3", "replicaCount"),
        ("replicas=0", "/replicas"),
        ("timeout=soon", "/timeout"),
        ("quarantine={example.com/Widget}", "/quarantine/0"),
    ],
)
def test_a_mistake_in_the_values_is_named(setting, message):
    result = helm("template", CHART, "--set=converters.bundled=true", f"--set={setting}")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_cluster_without_policies_is_told_what_it_lacks_and_how_to_go_on():
    refusal = helm("template", CHART, *FILES, "--kube-version=1.29.9-gke.1").stderr
    assert "1.29.9-gke.1 has no ValidatingAdmissionPolicy" in refusal
    values = re.search(r"--set (\S+)", refusal)[1]
    found = render(*FILES, "--kube-version=1.27.0", f"--set={values}")
    assert "admissionregistration" not in json.dumps(found)
    assert "admissionregistration" in json.dumps(render(*FILES, "--kube-version=1.30.0-eks-1"))


@pytest.mark.parametrize("key", ["a.sample.yaml", r"a\.sample\.yaml"])
def test_a_file_arrives_byte_for_byte(tmp_path, key):
    text = "\ufeff  # {{ .Values }} <&> é 😀 \x7f \x85 \u2028\r\n---\n\tkind: x \\n\n\n"
    (tmp_path / "file").write_bytes(text.encode())
    found = render(f"--set-file=converters.files.{key}={tmp_path / 'file'}")
    for name in ("convsvc-converters", "convsvc-preflight"):
        assert one(found, "ConfigMap", name)["data"] == {"a.sample.yaml": text}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_that_would_arrive_garbled_is_refused(tmp_path, encoding):
    (tmp_path / "file").write_text("# café\n", encoding=encoding)
    result = helm("template", CHART, f"--set-file=converters.files.a.py={tmp_path / 'file'}")
    assert "a.py is not UTF-8" in result.stderr


@pytest.mark.parametrize(
    ("settings", "required"),
    [
        (["--set=converters.image=true"], True),
        (["--set=converters.bundled=true"], True),
        (FILES, False),
        (["--set=converters.image=true,converters.existingConfigMap=mine"], False),
    ],
)
def test_require_all_is_only_for_converters_in_the_image(settings, required):
    assert ("--require-all" in arguments(render(*settings))) == required


def test_the_pods_and_the_preflight_name_the_stash_format_that_the_engine_writes(default):
    selector = one(default, "Deployment")["spec"]["selector"]["matchLabels"]
    assert selector["convsvc/stash-format"] == str(FORMAT)
    flag = f"--stash-format={FORMAT}"
    assert flag in arguments(default)
    assert flag in arguments(default, "Job", "convsvc-preflight")
    assert Settings.read({"stash_format": str(FORMAT)}, {}).stash_format


def test_no_role_reaches_objects_or_another_crd(default):
    canary = one(default, "CustomResourceDefinition")
    for rule in one(default, "ClusterRole", "convsvc:convsvc-system")["rules"]:
        if rule["apiGroups"] == ["admissionregistration.k8s.io"]:
            assert rule["resourceNames"] == [guard_name(SERVICE)]
        elif rule["apiGroups"] != [canary["spec"]["group"]]:
            assert rule["resources"] == ["customresourcedefinitions"]
            assert {CRD, canary["metadata"]["name"]} >= set(rule["resourceNames"]) != set()


@pytest.mark.parametrize(("variant", "secret"), [("files", "convsvc-certs"), ("secret", None)])
def test_the_roles_are_the_least_that_the_service_needs(variant, secret):
    found = render(*VARIANTS[variant])
    roles = one(found, "ClusterRole", "convsvc:convsvc-system"), one(found, "Role", "convsvc")
    assert tuple(role["rules"] for role in roles) == least_rules(SERVICE, [CRD], secret)


@pytest.mark.parametrize(
    ("variant", "timeout"),
    [
        ("files", "2s"),
        ("cert-manager", "2500ms"),
        ("secret", "0.1"),
        ("files", "7"),
        ("files", "0.1m1.5s"),
        ("files", "1m"),
    ],
)
def test_the_guard_is_the_one_that_wire_would_install(variant, timeout):
    crds = [CRD, "nulls.on.example.com"]
    found = render(*VARIANTS[variant], f"--set=timeout={timeout},crds={{{','.join(crds)}}}")
    seconds = Settings.read({"timeout": timeout}, {}).guard_timeout
    for expected in configurations(guard_name(SERVICE), crds, SERVICE, b"", seconds):
        rendered = one(found, expected["kind"], guard_name(SERVICE))
        assert rendered["webhooks"] == expected["webhooks"]


def test_without_the_guard_the_pods_have_no_right_to_webhooks():
    found = render(*FILES, "--set=guard.enabled=false")
    assert "webhookconfiguration" not in json.dumps(found).lower()
    assert "--no-guard" in arguments(found)


def test_the_canary_is_the_one_that_the_service_expects(default):
    rendered, expected = one(default, "CustomResourceDefinition"), canary_crd(canary_group(SERVICE))
    assert rendered["spec"] == expected["spec"]
    assert rendered["metadata"]["name"] == expected["metadata"]["name"]
    assert rendered["metadata"]["labels"].items() >= expected["metadata"]["labels"].items()


def test_the_service_reaches_port_10250_of_the_pods_and_not_of_the_hooks(default):
    service, deployment = one(default, "Service"), one(default, "Deployment")
    ports = {p["name"]: p["containerPort"] for p in pod_of(deployment)["containers"][0]["ports"]}
    assert {p["port"]: ports[p["targetPort"]] for p in service["spec"]["ports"]}[443] == 10250
    selected = [
        document["kind"]
        for document in default
        if document["kind"] in ("Deployment", "Job")
        and service["spec"]["selector"].items()
        <= document["spec"]["template"]["metadata"]["labels"].items()
    ]
    assert selected == ["Deployment"]


def test_another_port_moves_everything_that_names_it():
    found = render(*VARIANTS["fargate"])
    assert "10250" not in json.dumps(found)
    assert one(found, "NetworkPolicy", "convsvc")["spec"]["ingress"][0] == {
        "ports": [{"port": 9443}, {"port": "https"}]
    }
    # By that name the new policy admits the old pods' port too, until they are gone.
    (container,) = pod_of(one(found, "Deployment"))["containers"]
    assert {"name": "https", "containerPort": 9443} in container["ports"]
    assert one(found, "Deployment")["spec"]["template"]["metadata"]["annotations"] == {
        "traffic.sidecar.istio.io/excludeInboundPorts": "9443",
        "config.linkerd.io/skip-inbound-ports": "9443",
    }


def test_the_preflight_has_the_certificate_that_the_pods_would_have():
    pod = pod_of(one(render(*VARIANTS["secret"]), "Job", "convsvc-preflight"))
    (container,) = pod["containers"]
    (folder,) = (each["mountPath"] for each in container["volumeMounts"] if each["name"] == "tls")
    assert f"--cert-dir={folder}" in container["args"]
    assert {"name": "tls", "secret": {"secretName": "mine", "optional": True}} in pod["volumes"]


def test_the_kustomize_commands_stop_at_a_refusal_in_any_shell():
    script = "convsvc() { false; }; kubectl() { echo ran >&2; }\n" + example("sh", "--preflight")
    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")


def test_without_a_count_the_replicas_are_left_to_others():
    found = render(*FILES, "--set=replicas=null")
    assert "replicas" not in one(found, "Deployment")["spec"]
    assert "deployments/scale" not in json.dumps(found)


def test_a_pod_is_under_one_network_policy(default):
    def selects(policy, labels):
        selector = policy["spec"]["podSelector"]
        (term,) = selector["matchExpressions"]
        holds = (labels[term["key"]] in term["values"]) == (term["operator"] == "In")
        return holds and selector["matchLabels"].items() <= labels.items()

    policies = [each for each in default if each["kind"] == "NetworkPolicy"]
    for workload in (each for each in default if each["kind"] in ("Deployment", "Job")):
        name, labels = (
            workload["metadata"]["name"],
            workload["spec"]["template"]["metadata"]["labels"],
        )
        selecting = [each["metadata"]["name"] for each in policies if selects(each, labels)]
        assert selecting == [name if name == "convsvc-preflight" else "convsvc"]


def test_the_grace_period_follows_the_drain():
    pod = pod_of(one(render(*FILES, "--set=drainDelaySeconds=100"), "Deployment"))
    assert "--drain-delay=100" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] > 100 + 30


@pytest.mark.parametrize(
    ("setting", "variables"),
    [
        ("resources.limits.cpu=4", ["CONVSVC_CPU_LIMIT", "CONVSVC_MEMORY_LIMIT"]),
        (
            "extraEnv[0].name=A,extraEnv[0].value=b",
            ["CONVSVC_CPU_LIMIT", "CONVSVC_MEMORY_LIMIT", "A"],
        ),
        ("resources.limits.cpu=null", ["CONVSVC_MEMORY_LIMIT"]),
        ("resources.limits.memory=null", ["CONVSVC_CPU_LIMIT"]),
        ("resources.limits=null", []),
        ("resources=null,extraEnv[0].name=A,extraEnv[0].value=b", ["A"]),
    ],
)
def test_a_limit_is_passed_only_if_there_is_one(setting, variables):
    (container,) = pod_of(one(render(*FILES, f"--set={setting}"), "Deployment"))["containers"]
    assert [variable["name"] for variable in container.get("env", [])] == variables


def test_releases_in_two_namespaces_share_no_name(default):
    def names(found):
        return {(d["kind"], d["metadata"].get("namespace"), d["metadata"]["name"]) for d in found}

    assert not names(default) & names(render(*FILES, namespace="other"))


def test_monitoring_offers_the_published_rules_and_dashboard():
    link = "https://example.com/runbook"
    found = render(*VARIANTS["monitoring"], f"--set=monitoring.runbookUrl={link}", namespace="ops")
    dashboard = one(found, "ConfigMap", "convsvc-dashboard")
    published = MANIFESTS / "monitoring"
    text = (published / "dashboard.json").read_text()
    assert dashboard["data"]["convsvc.json"] == text.replace('"docs/runbook.md"', f'"{link}"')
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"

    rules = one(found, "PrometheusRule")
    assert rules["metadata"]["labels"]["release"] == "prometheus"
    original = json.dumps(yaml.safe_load((published / "alerts.yaml").read_text())["spec"])
    expected = original.replace(r"job=\"convsvc\"", r"job=\"convsvc\",namespace=\"ops\"")
    assert expected != original
    assert rules["spec"] == json.loads(expected.replace('"docs/runbook.md#', f'"{link}#'))


def test_each_migration_is_a_job_in_its_turn_and_none_runs_by_default(default):
    found = render(*VARIANTS["migrations"])
    jobs = [one(found, "Job", f"convsvc-migrate-{number}") for number in range(2)]
    assert [pod_of(job)["containers"][0]["args"] for job in jobs] == [
        ["migrate", CRD, "--retire=v1", "--retire=v2"],
        ["unwire", CRD, "--accept-loss=a: #b"],
    ]
    assert [job["metadata"]["annotations"]["helm.sh/hook-weight"] for job in jobs] == ["1", "2"]
    assert jobs[0]["spec"]["activeDeadlineSeconds"] == 7_200_000
    assert [each for each in default if "migrate" in each["metadata"]["name"]] == []
