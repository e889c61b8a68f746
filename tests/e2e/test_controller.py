"""`serve --service` over time: when idle, in an outage, and with a Secret that is not its own."""

from convsvc.cluster.canary import canary_group
from convsvc.kube.crd import Crd
from convsvc.sandbox.cluster import Sandbox
from tests.support.installation import Installation, state
from tests.support.polling import eventually

FAST = ["--cert-secret", "certs", "--canary-period", "0.5", "--leaf-lifetime", "20"]


def test_an_idle_hour_renews_leaves_under_traffic_and_writes_no_crd(sandbox, tmp_path):
    """An hour is 120 periods."""
    with Installation(sandbox, tmp_path) as site:
        site.grant("Widget")
        site.install_crd()
        arguments = [*FAST, "--canary-period", "0.1", "--wire", site.names["Widget"]]
        replicas = site.start(*arguments, replicas=2)
        for replica in replicas:
            eventually(lambda replica=replica: state(replica, site.names["Widget"]) == "wired")

        def requests(group, *verbs):
            """Count at the API server, which also sees writes that change nothing."""
            lines = sandbox.kubectl("get", "--raw", "/metrics").stdout.splitlines()
            return sum(
                float(line.rpartition(" ")[2])
                for line in lines
                if line.startswith("apiserver_request_total{")
                and f'group="{group}"' in line
                and 'subresource=""' in line
                and any(f'verb="{verb}"' in line for verb in verbs)
            )

        def written():
            versions = [
                crd["metadata"]["resourceVersion"]
                for crd in (site.crd(), site.api.get(site.canary_path))
            ]
            return versions, requests("apiextensions.k8s.io", "PATCH", "PUT", "POST", "APPLY")

        before, calls = written(), requests(canary_group(site.service), "POST")
        with site.steady_traffic() as serials:
            eventually(lambda: len(set(serials)) >= 2)

        def periods():
            return (requests(canary_group(site.service), "POST") - calls - len(serials)) / len(
                replicas
            )

        eventually(lambda: periods() >= 120, interval=1, timeout=120)
        assert written() == before


def test_conversion_goes_on_without_the_role_and_without_the_api_server(tmp_path):
    with Sandbox() as box, Installation(box, tmp_path) as site:
        site.grant("Widget")
        site.install_crd()
        [replica] = site.start(*FAST, "--wire", site.names["Widget"])
        eventually(lambda: state(replica, site.names["Widget"]) == "wired")
        bundle = Crd.parse(site.crd()).ca_bundle

        site.revoke()
        canaries = site.canary_path.rpartition("/")[2]
        for verb, resource in (("get", "secrets"), ("create", canaries)):
            labels = {"verb": verb, "resource": resource}
            eventually(lambda labels=labels: replica.metric("permission_denied", **labels) == 1)
            eventually(
                lambda labels=labels: any(
                    labels.items() <= event.items() for event in replica.events("permission denied")
                )
            )
        assert site.round_trip()["spec"] == {"b": 1}
        site.grant("Widget")
        eventually(lambda: replica.metric("permission_denied") == 0)

        box.stop_api_server()
        try:
            eventually(lambda: "convsvc_api_server_reachable 0" in replica.get("/metrics")[1])
            eventually(lambda: replica.events("cannot use the API server; conversion goes on"))
            # The leaf is renewed from the CA in memory.
            first = site.served_certificate(bundle)
            eventually(lambda: site.served_certificate(bundle) != first)
            widget = {"apiVersion": f"{site.group}/v1", "kind": "Widget", "spec": {"a": 1}}
            answer = site.review(bundle, widget | {"metadata": {"name": "one"}})
            assert answer["convertedObjects"][0]["spec"] == {"b": 1}
            assert replica.get("/readyz")[0] == 200
            assert "\nconvsvc_canary_success " not in replica.get("/metrics")[1]
        finally:
            box.start_api_server()
        eventually(lambda: replica.metric("canary_success") == 1)
        assert not replica.events("work in the cluster failed")


def test_a_secret_that_holds_something_else_is_left_alone(sandbox, tmp_path):
    with Installation(sandbox, tmp_path) as site:
        site.grant()
        sandbox.kubectl(
            "create",
            "secret",
            "generic",
            "certs",
            "-n",
            site.namespace,
            "--from-literal=password=x",
        )
        [replica] = site.start(*FAST, ready=False)
        eventually(lambda: "it holds something else" in replica.get("/readyz?verbose")[1])
        assert site.secret() == {"password": b"x"}
        site.api.write("DELETE", site.secret_path)
        eventually(lambda: replica.get("/readyz")[0] == 200)
