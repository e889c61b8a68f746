"""The shipped rules and dashboard, and a real Prometheus to try them on."""

import contextlib
import functools
import itertools
import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from convsvc.sandbox.processes import ProcessGroup
from convsvc.sandbox.tools import tool
from tests.support.polling import eventually

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "manifests/monitoring"


def rule_file(folder, namespace=None):
    """Write the PrometheusRule as Prometheus reads it; with a namespace, as the chart scopes it."""
    text = (FOLDER / "alerts.yaml").read_text()
    if namespace:
        text = text.replace('job="convsvc"', f'job="convsvc",namespace="{namespace}"')
    path = folder / "rules.json"
    path.write_text(json.dumps(yaml.safe_load(text)["spec"]))
    return path


def alerts():
    groups = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}


def dashboard_queries(**variables):
    """Return each query of the dashboard by panel and legend, with its variables filled in."""
    dashboard = json.loads((FOLDER / "dashboard.json").read_text())
    fill = functools.partial(_fill, **variables)
    queries = {
        f"{panel['title']}: {target['legendFormat']}": fill(target["expr"])
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }
    queries |= {f"marks: {m['name']}": fill(m["expr"]) for m in dashboard["annotations"]["list"]}
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            queries[f"variable: {found[2]}"] = fill(f"group by ({found[2]}) ({found[1]})")
    return queries


def _fill(query, **variables):
    return re.sub(r"\$([a-z_]+)", lambda match: variables[match[1]], query)


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


@contextlib.contextmanager
def prometheus(scrape_configs, interval="1s"):
    """Run Prometheus with the shipped rules."""
    with contextlib.closing(ProcessGroup()) as group:
        config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(rule_file(group.folder))],
            "scrape_configs": scrape_configs,
        }
        (group.folder / "prometheus.yml").write_text(json.dumps(config))
        process = group.start(
            "prometheus", [tool("prometheus"), "--web.listen-address=127.0.0.1:0"]
        )

        def started():
            assert "ready to receive" in group.log("prometheus")
            sockets = psutil.Process(process.pid).net_connections()
            return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]

        (port,) = eventually(started)
        yield Prometheus(f"http://127.0.0.1:{port}/api/v1")


class Prometheus:
    def __init__(self, url):
        self._url = url

    def query(self, text):
        reply = fetch(f"{self._url}/query?query={urllib.parse.quote(text)}")
        return json.loads(reply)["data"]["result"]

    def alerts(self, namespace):
        """Return the alerts that fire or are pending, each with its labels and its text."""
        found = json.loads(fetch(f"{self._url}/alerts"))["data"]["alerts"]
        return [
            {
                **each["labels"],
                "state": each["state"],
                "text": " ".join(each["annotations"].values()),
            }
            for each in found
            if each["labels"].get("namespace") == namespace
        ]

    def rule_errors(self):
        groups = json.loads(fetch(f"{self._url}/rules"))["data"]["groups"]
        return [r["lastError"] for group in groups for r in group["rules"] if r.get("lastError")]

    def first_screen(self, namespace):
        """Return the colour of each line of each tile, by the rules of Grafana's stat panel."""
        _, *panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
        screen = {}
        for panel in itertools.takewhile(lambda panel: panel["type"] != "row", panels):
            look, lines = panel["fieldConfig"]["defaults"], {}
            for target in panel["targets"]:
                for each in self.query(_fill(target["expr"], namespace=namespace, kind=".*")):
                    label = lambda name: each["metric"].get(name[1], "")  # noqa: B023, E731
                    legend = re.sub(r"{{(\w+)}}", label, target["legendFormat"])
                    lines[legend] = _colour(look, each["value"][1])
            screen[panel["title"]] = lines or {"no data": look["thresholds"]["steps"][0]["color"]}
        return screen


def _colour(look, value):
    mapped = {k: v for mapping in look.get("mappings", []) for k, v in mapping["options"].items()}
    if (value := "0" if value == "-0" else value) in mapped:
        return mapped[value]["color"]
    steps = look["thresholds"]["steps"]
    return [s["color"] for s in steps if s.get("value") is None or s["value"] <= float(value)][-1]


def api_server_job(sandbox, interval):
    (user,) = json.loads(sandbox.kubeconfig.read_text())["users"]
    kept = {"source_labels": ["__name__"], "regex": ".*(conversion|fail_open|inflight).*"}
    return {
        "job_name": "apiserver",
        "scrape_interval": interval,
        "scheme": "https",
        "tls_config": {"insecure_skip_verify": True},
        "authorization": {"credentials": user["user"]["token"]},
        "static_configs": [{"targets": [sandbox.url.removeprefix("https://")]}],
        "metric_relabel_configs": [kept | {"action": "keep"}],
    }


def pods_job(sandbox):
    """Scrape each replica behind a tunnel, with the labels that the ServiceMonitor gives."""
    meta = "__meta_kubernetes_"
    return {
        "job_name": "convsvc",
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": str(sandbox.kubeconfig)}],
        "relabel_configs": [
            {"source_labels": [f"{meta}pod_container_port_name"], "regex": "ops", "action": "keep"},
            {"source_labels": ["__address__"], "regex": "10[.].*", "action": "keep"},
            {"source_labels": ["__address__"], "regex": "10(.*)", "replacement": "127$1"}
            | {"target_label": "__address__"},
            {"source_labels": [f"{meta}namespace"], "target_label": "namespace"},
            {"source_labels": [f"{meta}pod_name"], "target_label": "pod"},
        ],
    }


def documented_metrics():
    """Return the type and the labels of each metric in docs/metrics.md."""
    page = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(convsvc_\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)
    return {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


def exposed_metrics(service):
    """Return the same from /metrics. The labels of a metric with no sample are None."""
    return {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            family.samples[0].labels.keys() - {"le"} if family.samples else None,
        )
        for family in text_string_to_metric_families(service.get("/metrics")[1])
        if not family.name.startswith("process_")
    }
