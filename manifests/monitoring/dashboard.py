"""Writes the Grafana dashboard: `python manifests/monitoring/dashboard.py [FILE]`."""

import itertools
import json
import sys
from pathlib import Path

import first_screen
import rows
from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from panels import SOURCE
from queries import HERE, KIND


def variable(name: str, series: str) -> dashboard.QueryVariable:
    """Return a drop-down of a label's values, with all of them chosen."""
    return (
        dashboard.QueryVariable(name)
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )


def converter_changes() -> dashboard.AnnotationQuery:
    """Return the marks on each graph for the moments when a converter got a new revision."""
    info = f"convsvc_converter_info{{{KIND}}}"
    by = "group by (namespace, group, kind, revision)"
    before = f"last_over_time({info}[10m] offset 1m)"
    return (
        dashboard.AnnotationQuery()
        .name("Converter changed")
        .datasource(SOURCE)
        .icon_color("purple")
        .expr(
            f"{by} ({info}) unless {by} ({info} offset 1m) and on (namespace, group, kind) {before}"
        )
    )


def build() -> str:
    """Return the dashboard as JSON."""
    board = (
        dashboard.Dashboard("convsvc")
        .uid("convsvc")
        .description("Is CRD conversion healthy, and if not, for which CRD and why?")
        .tags(["convsvc", "kubernetes"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("namespace", "convsvc_build_info"))
        .with_variable(variable("kind", f"convsvc_converter_ready{{{HERE}}}"))
        .annotation(converter_changes())
        .link(
            dashboard.DashboardLink("Runbook")
            .type(model.DashboardLinkType.LINK)
            .url("docs/runbook.md")
            .target_blank(True)
        )
    )
    layout = {
        "Is conversion healthy?": first_screen.tiles(),
        "Failures": rows.failures(),
        "The API server's view": rows.api_server_view(),
        "Latency": rows.latency(),
        "Versions in use": rows.versions(),
        "Saturation": rows.saturation(),
        "The guard": rows.guard(),
        "Stash": rows.stash(),
        "Certificates and wiring": rows.certificates(),
    }
    ids = itertools.count(1)
    for title, panels in layout.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    built = json.loads(json.dumps(board.build(), cls=JSONEncoder))
    # The builder lacks these fields of Prometheus' annotations.
    (marks,) = built["annotations"]["list"]
    marks |= {"step": "1m", "titleFormat": "{{kind}}.{{group}}", "textFormat": "to {{revision}}"}
    return json.dumps(built, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    file = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_suffix(".json")
    file.write_text(build())
