"""The parts of a Grafana dashboard's JSON."""

from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
COLUMNS = 24
COLOURS = {
    "succeeded": "green",
    "failed": "red",
    "retried": "orange",
    "timed_out": "purple",
    "lost": "dark-red",
}


def _panel(kind: str, title: str, about: str, queries: dict[str, str], height: int, **target: Any) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "gridPos": {"h": height},
        "targets": [
            {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend, **target}
            for number, (legend, query) in enumerate(queries.items())
        ],
    }


def _override(name: str, setting: str, value: Any) -> Json:
    return {"matcher": {"id": "byName", "options": name}, "properties": [{"id": setting, "value": value}]}


def graph(title: str, about: str, queries: dict[str, str], unit: str = "short") -> Json:
    """`queries` maps each legend to its PromQL."""
    colours = [
        _override(name, "color", {"mode": "fixed", "fixedColor": colour})
        for name, colour in (COLOURS.items() if "{{outcome}}" in queries else ())
    ]
    return _panel("timeseries", title, about, queries, 8) | {
        # The queries count over fixed windows. With fewer points, a day's view would step over a burst.
        "maxDataPoints": 1500,
        "fieldConfig": {
            "defaults": {"unit": unit, "min": 0, "custom": {"fillOpacity": 10, "showPoints": "auto"}},
            "overrides": colours,
        },
        "options": {"tooltip": {"mode": "multi", "sort": "desc"}},
    }


def number(
    title: str,
    about: str,
    query: str,
    unit: str = "short",
    *,
    steps: dict[float | None, str] | None = None,
    words: tuple[str, str] | None = None,
) -> Json:
    """`steps` maps the value at which a colour starts to that colour. `words` stand for 0 and 1."""
    limits = [{"value": value, "color": colour} for value, colour in (steps or {None: "text"}).items()]
    defaults: Json = {"unit": unit, "thresholds": {"mode": "absolute", "steps": limits}}
    if words:
        texts = {str(value): {"text": word} for value, word in enumerate(words)}
        defaults["mappings"] = [{"type": "value", "options": texts}]
    return _panel("stat", title, about, {"": query}, 4, instant=True) | {
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none", "colorMode": "value"},
    }


def queue_table(title: str, about: str, columns: dict[str, str], units: dict[str, str]) -> Json:
    panel = _panel("table", title, about, columns, 9, instant=True, format="table")
    names = {f"Value #{target['refId']}": target["legendFormat"] for target in panel["targets"]}
    link = {"title": "This queue", "url": "/d/jobmesh-queue?var-queue=${__value.raw}&${__url_time_range}"}
    overrides = [_override(name, "unit", unit) for name, unit in units.items()]
    return panel | {
        "transformations": [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": names}},
        ],
        "fieldConfig": {"defaults": {}, "overrides": [*overrides, _override("queue", "links", [link])]},
    }


def dashboard(name: str, title: str, rows: list[list[Json]], *, of_one_queue: bool = False) -> Json:
    """The panels of a row share its width equally."""
    panels, top = [], 0
    for row in rows:
        width = COLUMNS // len(row)
        for column, panel in enumerate(row):
            place = panel["gridPos"] | {"w": width, "x": column * width, "y": top}
            panels.append({"id": len(panels) + 1, **panel, "gridPos": place})
        top += row[0]["gridPos"]["h"]
    variables: list[Json] = [{"name": "datasource", "type": "datasource", "query": "prometheus"}]
    if of_one_queue:
        queues = {"query": "label_values(jobmesh_queue_depth, queue)", "refresh": 2, "sort": 1}
        variables.append({"name": "queue", "type": "query", "datasource": SOURCE, **queues})
    variables.append({"name": "filters", "type": "adhoc", "datasource": SOURCE})
    return {
        "uid": f"jobmesh-{name}",
        "title": f"Jobmesh: {title}",
        "tags": ["jobmesh"],
        "schemaVersion": 39,
        "time": {"from": "now-1h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "links": [{"type": "dashboards", "tags": ["jobmesh"], "keepTime": True, "includeVars": True}],
        "templating": {"list": variables},
        "panels": panels,
    }
