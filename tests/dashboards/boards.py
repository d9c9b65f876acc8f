"""The committed dashboards and rules, as Grafana and Prometheus would read them."""

import json

import yaml

from dashboards.files import FOLDER

ROOT = FOLDER.parent.parent
RULES_FILE = FOLDER.parent / "alerts.yml"


def boards():
    return {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def panels():
    return {panel["title"]: panel for board in boards().values() for panel in board["panels"]}


def rules():
    return {
        rule["alert"]: rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]
    }
