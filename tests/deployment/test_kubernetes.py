"""The manifests, against Kubernetes' schemas and against trueup. No cluster runs them."""

import asyncio
import copy
import re

import kubernetes_validate
import pytest
import yaml

from runtime.settings import Settings
from tests.deployment.loopback import ROOT
from trueup.cli import cli
from trueup.local.ports import HOST, free_port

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


def test_a_service_leads_to_a_port_of_its_pods_and_stays_in_the_cluster():
    for service in (each["spec"] for each in OBJECTS if each["kind"] == "Service"):
        [pod] = [pod["spec"] for pod in PODS if service["selector"].items() <= pod["metadata"]["labels"].items()]
        assert {port["targetPort"] for port in service["ports"]} <= {p["name"] for p in pod["containers"][0]["ports"]}
        assert service.get("type", "ClusterIP") == "ClusterIP"


def test_there_are_never_two_consoles():
    [spec] = [e["spec"] for e in OBJECTS if (e["kind"], e["metadata"].get("name")) == ("Deployment", "trueup-console")]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})


async def test_the_commands_ports_and_probes_are_trueups(stack):
    defaults, console_port = Settings(), free_port()
    console = stack.spawn_command("console", "--port", console_port)
    urls = {"admin": (await stack.start()).admin_url, "console": f"http://{HOST}:{console_port}"}
    await asyncio.to_thread(console.wait_until, lambda: '"ready"' in console.output())
    webhooks, admin = {"webhooks": defaults.port}, {"admin": defaults.admin_port}
    listens_on = {"gateway": webhooks | admin, "worker": admin, "console": {"console": defaults.console_port}}
    for container in (
        each for pod in PODS for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    ):
        assert container["args"][0] in cli.commands
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        assert ports == listens_on.get(container["args"][0], {})
        for probe in (container[name]["httpGet"] for name in container if name.endswith("Probe")):
            # A probe names the pod as its host, and not localhost.
            url, headers = urls[probe["port"]] + probe["path"], {"Host": "pod.invalid"}
            async with stack.http.get(url, headers=headers, allow_redirects=False) as response:
                assert (probe["port"] in ports, response.status) == (True, 200), probe
