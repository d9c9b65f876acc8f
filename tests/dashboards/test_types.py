"""The JSON against the TypeScript types that Grafana publishes. The SDK that writes it validates nothing."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dashboards.boards import boards

FAULTS = {
    "no_schema_version": lambda board: board.pop("schemaVersion"),
    "unknown_field": lambda board: board.update(refreshEvery="30s"),
    "variable_type": lambda board: board["templating"]["list"][0].update(type="source"),
    "id_as_text": lambda board: board["panels"][0].update(id="1"),
    "panel_type": lambda board: board["panels"][0].update(type="singlestat"),
    "stat_option": lambda board: board["panels"][0]["options"].update(colorMode="fill"),
    "threshold": lambda board: board["panels"][0]["fieldConfig"]["defaults"]["thresholds"]["steps"][1].pop("color"),
    "no_ref_id": lambda board: board["panels"][0]["targets"][0].pop("refId"),
    "chart_option": lambda board: board["panels"][6]["options"]["legend"].update(placement="under"),
    "misspelt_style": lambda board: board["panels"][6]["fieldConfig"]["defaults"]["custom"].update(linewidth=2),
}


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_the_dashboards_fit_grafanas_types_and_spoilt_ones_do_not(tmp_path):
    shutil.copytree(Path(__file__).with_name("types"), tmp_path, dirs_exist_ok=True)
    install = ["npm", "install", "--include=dev", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run([*install, "--prefer-offline"], cwd=tmp_path, check=True)

    cases = boards()
    for name, spoil in FAULTS.items():
        cases[name] = boards()["overview"]
        spoil(cases[name])
    for name, board in cases.items():
        source = f'import type {{ Board }} from "./board";\nexport const board: Board = {json.dumps(board, indent=1)};'
        (tmp_path / f"{name}.ts").write_text(source)

    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2022"]
    command = [tmp_path / "node_modules/.bin/tsc", *options, *(f"{name}.ts" for name in cases)]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(re.findall(r"^(\S+)\.ts\(\d+,\d+\): error", errors, re.MULTILINE)) == FAULTS.keys(), errors
