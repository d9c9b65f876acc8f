"""The manifests, against Kubernetes' schemas and against trueup. No cluster runs them."""

import copy
import re

import kubernetes_validate
import pytest
import yaml

from runtime.settings import Settings
from tests.deployment.loopback import ROOT
from trueup.cli import cli

OBJECTS = [each for file in (ROOT / "deploy/kubernetes").iterdir() for each in yaml.safe_load_all(file.read_text())]
PODS = [each["spec"]["template"] for each in OBJECTS if "template" in each["spec"]]


def validate(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_they_fit_the_schemas():
    assert {each["kind"] for each in OBJECTS} == {"Deployment", "Service", "Job", "PodDisruptionBudget"}
    for each in OBJECTS:
        validate(each)
    misspelt = copy.deepcopy(next(each for each in OBJECTS if each["kind"] == "Deployment"))
    misspelt["spec"]["template"]["spec"]["containers"][0]["readinessprobe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(misspelt)


def test_the_guide_names_a_version_that_runs_them():
    """The schema of 1.29 has preStop.sleep already, but behind a feature gate that is off."""
    (oldest,) = re.findall(r"Kubernetes (1\.\d+) or newer", (ROOT / "docs/deployment.md").read_text())
    sleeps = any("sleep" in c.get("lifecycle", {}).get("preStop", {}) for p in PODS for c in p["spec"]["containers"])
    assert int(oldest[2:]) >= 30 or not sleeps
    for each in OBJECTS:
        kubernetes_validate.validate(each, oldest, strict=True)


def test_each_selector_finds_one_kind_of_pod():
    for selector in filter(None, (each["spec"].get("selector") for each in OBJECTS)):
        labels = selector.get("matchLabels", selector)
        assert sum(labels.items() <= pod["metadata"]["labels"].items() for pod in PODS) == 1


async def test_the_commands_ports_and_probes_are_trueups(stack):
    service, defaults = await stack.start(), Settings()
    for container in (
        each for pod in PODS for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    ):
        assert container["args"][0] in cli.commands
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        assert ports.items() <= {"webhooks": defaults.port, "admin": defaults.admin_port}.items()
        for probe in (container[name]["httpGet"] for name in container if name.endswith("Probe")):
            assert (ports[probe["port"]], (await service.get(probe["path"]))[0]) == (defaults.admin_port, 200)
