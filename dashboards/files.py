"""What belongs in dashboards/grafana/."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.overview import overview
from dashboards.pipeline import pipeline

FOLDER = Path(__file__).parent / "grafana"


def render() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {f"{board.__name__}.json": encoder.encode(board()) + "\n" for board in (overview, pipeline)}
