"""The shipped rules and dashboard, and a real Prometheus to try them on."""

import contextlib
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

    def fill(query):
        return re.sub(r"\$([a-z_]+)", lambda match: variables[match[1]], query)

    queries = {
        f"{panel['title']}: {target['legendFormat']}": fill(target["expr"])
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            queries[f"variable: {found[2]}"] = fill(f"group by ({found[2]}) ({found[1]})")
    return queries


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


@contextlib.contextmanager
def prometheus(scrape_configs):
    """Run Prometheus with the shipped rules, and yield a function that answers a query."""
    with contextlib.closing(ProcessGroup()) as group:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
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

        def query(text):
            url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(text)}"
            return json.loads(fetch(url))["data"]["result"]

        yield query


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
