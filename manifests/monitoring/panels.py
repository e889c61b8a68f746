"""The few kinds of panel that the dashboard is made of."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from queries import INSTALLATIONS

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

Panels = list[stat.Panel | timeseries.Panel]


def colours(base: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    """Return thresholds: the colour `base`, then another from each value upwards."""
    rest = [model.Threshold(value=value, color=colour) for value, colour in steps]
    config = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE)
    return config.steps([model.Threshold(value=None, color=base), *rest])


def _targets(queries: dict[str, str], *, instant: bool = False) -> list[prometheus.Dataquery]:
    """Return a panel's queries, given by their legends."""
    built = [
        prometheus.Dataquery().ref_id(chr(ord("A") + n)).legend_format(legend).expr(query)
        for n, (legend, query) in enumerate(queries.items())
    ]
    return [each.instant() if instant else each.range() for each in built]


def tile(title: str, about: str, queries: dict[str, str], *, width: int = 4) -> stat.Panel:
    """Return a panel that shows the present value of each series, on a colour."""
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .targets([*_targets(queries, instant=True)])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(styles.BigValueColorMode.BACKGROUND)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .text_mode(styles.BigValueTextMode.VALUE_AND_NAME)
        .orientation(styles.VizOrientation.HORIZONTAL)
        .thresholds(colours("gray"))
        .no_value("no data")
        .span(width)
        .height(5)
    )


def faults(
    title: str, about: str, queries: dict[str, str], *, seen: str, width: int = 8
) -> stat.Panel:
    """Return a tile that names, in red, what its queries find.

    An installation in which they find nothing is green if `seen` has a series for it, or else gray.
    """
    found = " or ".join(f"({query})" for query in queries.values())
    known = f"group by (namespace) ({seen}) * 0 or {INSTALLATIONS} * -1"
    rest = {"{{namespace}}": f"({known}) unless on (namespace) ({found})"}
    words = {"0": ("ok", "green"), "-1": ("not known", "gray")}
    looks = {value: model.ValueMappingResult(*look) for value, look in words.items()}
    return (
        tile(title, about, queries | rest, width=width)
        .mappings([model.ValueMap(options=looks)])
        .thresholds(colours("gray", (0, "red")))
    )


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """Return a panel of lines over time; three fill a row."""
    legend = common.VizLegendOptions().show_legend(True)
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(SOURCE)
        .targets([*_targets(queries)])
        .unit(unit)
        .axis_soft_min(0)
        .fill_opacity(10)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .span(8)
        .height(8)
    )


def with_line(panel: timeseries.Panel, value: float) -> timeseries.Panel:
    """Draw a limit across a graph."""
    line = common.GraphThresholdsStyleConfig().mode(styles.GraphTresholdsStyleMode.DASHED)
    limit = colours("green", (value, "red"))
    return panel.thresholds(limit).thresholds_style(line).axis_soft_max(value * 1.2)
