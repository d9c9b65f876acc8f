import json
import subprocess

import pytest

from tests.deployment.loopback import ROOT
from trueup.local.programs import find


@pytest.fixture(scope="session")
def services():
    """The Compose file's services, as Compose itself validates and resolves them. That needs no Docker engine."""
    command = [find("docker-compose", "docker-compose"), "-f", ROOT / "docker-compose.yml", "config", "--format=json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stderr) == (0, "")
    return json.loads(ran.stdout)["services"]
