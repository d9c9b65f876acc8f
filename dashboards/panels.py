"""The two kinds of panel, and the grid that they are laid on."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

Panel = stat.Panel | timeseries.Panel
# The colour of the lowest values, then each value at which another colour begins.
Steps = tuple[str, *tuple[tuple[float, str], ...]]

HOUR = 3600
NO_LIMIT: Steps = ("green",)

_SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
_COLUMNS = 24


def above(warn: float | None = None, bad: float | None = None) -> Steps:
    return ("green", *((value, colour) for value, colour in ((warn, "orange"), (bad, "red")) if value is not None))


def number(title: str, description: str, query: str, unit: str, steps: Steps, *, empty: str = "Unknown") -> Panel:
    # Left alone, a missing value would take the colour of the lowest step, which is mostly green.
    missing = model.SpecialValueMap(
        options=model.DashboardSpecialValueMapOptions(
            match=model.SpecialValueMatch.NULL_AND_NAN, result=model.ValueMappingResult(text=empty, color="purple")
        )
    )
    panel = (
        stat.Panel()
        # Over a range, the last value would stay on show after the figure had been withdrawn.
        .with_target(_target("A", title, query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]).values(False))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .graph_mode(options.BigValueGraphMode.NONE)
        .mappings([missing])
        .no_value(empty)
    )
    return _describe(panel, title, description, unit, steps)


def chart(
    title: str,
    description: str,
    queries: Mapping[str, str],
    unit: str,
    steps: Steps,
    *,
    colours: Mapping[str, str] | None = None,
) -> Panel:
    """`queries` and `colours` are keyed by legend."""
    style = options.GraphThresholdsStyleMode.DASHED if len(steps) > 1 else options.GraphThresholdsStyleMode.OFF
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .targets([_target(ref, *query).range() for ref, query in zip(ascii_uppercase, queries.items(), strict=False)])
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .thresholds_style(common.GraphThresholdsStyleConfig().mode(style))
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        .span_nulls(False)
        .line_width(2)
        .min(0)
    )
    for name, colour in (colours or {}).items():
        panel.override_by_name(name, [model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})])
    return _describe(panel, title, description, unit, steps)


def board(name: str, description: str, since: str, rows: Sequence[tuple[int, Sequence[Panel]]]) -> model.Dashboard:
    """Each row is a height and the panels that share its width."""
    others = dashboard.DashboardLink("trueup").type(model.DashboardLinkType.DASHBOARDS).tags(["trueup"])
    built = (
        dashboard.Dashboard(f"trueup: {name}")
        .uid(f"trueup-{name}")
        .description(description)
        .tags(["trueup"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    placed = [(height, _COLUMNS // len(panels), panel) for height, panels in rows for panel in panels]
    # The SDK gives panels no ids, and links to a panel need one.
    for panel_id, (height, width, panel) in enumerate(placed, 1):
        built.with_panel(panel.id(panel_id).height(height).span(width))
    result = built.build()
    # The SDK's defaults hide links in a menu, and give every variable the fields of an interval variable.
    for link in result.links or ():
        link.placement = None  # type: ignore[assignment]
    for variable in result.templating.list_val or ():
        variable.auto = variable.auto_count = variable.auto_min = None
        variable.refresh = model.VariableRefresh.ON_DASHBOARD_LOAD
    return result


def _target(ref: str, legend: str, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ref).datasource(_SOURCE).expr(query).legend_format(legend)


def _describe(panel: Panel, title: str, description: str, unit: str, steps: Steps) -> Panel:
    lowest, *others = steps
    thresholds = (
        dashboard.ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(None, lowest), *(model.Threshold(value, colour) for value, colour in others)])
    )
    return panel.title(title).description(description).datasource(_SOURCE).unit(unit).thresholds(thresholds)
