"""The source of the Grafana dashboards. `python -m dashboards` writes them to dashboards/grafana/."""

import warnings

# The SDK prefers the newest dashboard format, which older versions of Grafana cannot load.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
