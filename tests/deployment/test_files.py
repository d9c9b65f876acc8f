"""What can be told about the image and the Compose file without running them."""

import json
import re
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from runtime.settings import Settings
from tests.deployment.loopback import DOCKERFILE, IMAGE_ENV, ROOT, on_host
from trueup.local import kafka


def test_images_are_pinned(services):
    images = [s["image"] for s in services.values() if "build" not in s] + re.findall(r"FROM (\S+)", DOCKERFILE)
    assert len(images) == 7
    assert [image for image in images if not re.search(r":v?\d+\.\d+", image)] == []
    assert services["kafka"]["image"] == f"apache/kafka:{kafka.VERSION}", "the version that the tests run"


def test_ports_are_published_on_loopback_alone(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_a_service_is_either_awaited_to_its_end_or_checked_and_restarted(services):
    awaited = {
        name
        for service in services.values()
        for name, wait in service.get("depends_on", {}).items()
        if wait["condition"] == "service_completed_successfully"
    }
    for name, service in services.items():
        assert ("healthcheck" in service) == ("restart" in service) == (name not in awaited), name


def test_data_is_kept_in_volumes_and_the_checkout_is_only_read(services):
    mounts = [(name, mount) for name, service in services.items() for mount in service.get("volumes", [])]
    kept = {name: mount["target"] for name, mount in mounts if mount["type"] == "volume"}
    assert kept.keys() == {"postgres", "kafka", "prometheus", "grafana"}
    assert kept["kafka"] == services["kafka"]["environment"]["KAFKA_LOG_DIRS"]
    for _, mount in mounts:
        assert mount["type"] == "volume" or (mount["read_only"] and Path(mount["source"]).exists()), mount


def test_trueups_settings_exist_and_match_the_database(services):
    known = {field.validation_alias for field in Settings.model_fields.values()}
    postgres = services["postgres"]["environment"]
    owner = [postgres[f"POSTGRES_{n}"] for n in ("USER", "PASSWORD", "DB")]
    for name, service in services.items():
        if "build" in service:
            assert (IMAGE_ENV | service["environment"]).keys() <= known
            url = urlsplit(service["environment"]["DATABASE_URL"])
            assert ([url.username, url.password, url.path[1:]] == owner) == (name not in ("gateway", "console")), name


def test_the_gateway_has_neither_the_owners_password_nor_the_key(services):
    gateway, worker = (services[name]["environment"] for name in ("gateway", "worker-1"))
    assert urlsplit(gateway["DATABASE_URL"]).password != urlsplit(worker["DATABASE_URL"]).password
    assert "STRIPE_API_KEY" not in gateway


def test_the_console_has_no_way_into_the_database_of_its_own(services):
    console = services["console"]["environment"]
    assert console.keys() == {"DATABASE_URL", "STRIPE_API_BASE", "STRIPE_API_KEY"}
    assert (
        console["DATABASE_URL"] == "postgresql://" + services["worker-1"]["environment"]["DATABASE_URL"].split("@")[1]
    )


def test_grafana_is_provisioned_with_prometheus_and_the_overview(services):
    grafana = services["grafana"]

    def provisioned(kind):
        [file] = on_host(grafana, f"/etc/grafana/provisioning/{kind}").iterdir()
        return yaml.safe_load(file.read_text())

    [source] = provisioned("datasources")["datasources"]
    prometheus = yaml.safe_load(on_host(services["prometheus"], "/etc/prometheus/prometheus.yml").read_text())
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]

    [provider] = provisioned("dashboards")["providers"]
    home = on_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == on_host(grafana, provider["options"]["path"])
    assert json.loads(home.read_text())["uid"] == "trueup-overview"


def test_the_build_context_is_what_the_wheel_needs_and_no_more():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "constraints.txt", "LICENSE", project["project"]["readme"]}
    needed |= set(project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"])
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed


def test_the_image_runs_trueup_unprivileged_and_reachable():
    last_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)$", last_stage, re.MULTILINE)[-1]) > 0
    assert 'ENTRYPOINT ["trueup"]' in last_stage, "with no shell in between, which would keep SIGTERM from it"
    assert IMAGE_ENV["TRUEUP_HOST"] == "0.0.0.0"
