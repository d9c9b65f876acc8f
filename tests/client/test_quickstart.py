"""docs/quickstart.md, as it is written. Only its port and its data directory are moved."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.markdown import ROOT, blocks
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child
from trueup.local.service import environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FILES = {"toml": "plans.toml", "sql": "schema.sql", "tsx": "app/page.tsx"}
SERVERS = {"trueup dev": "trueup is ready", "npm run dev": "Ready in"}
STEPS = blocks(ROOT / "docs/quickstart.md", "sh", *FILES)


def test_the_application_needs_at_most_forty_lines():
    code = "\n".join(text for language, text in STEPS if language in ("sql", "tsx"))
    assert 0 < len(code.splitlines()) <= 40


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
@pytest.mark.timeout(600)
def test_from_install_to_a_checkout_and_a_refused_insert(tmp_path, node_project):
    port, folder = free_port(), tmp_path
    ours = {"TRUEUP_PORT": free_port(), "TRUEUP_ADMIN_PORT": free_port(), "NEXT_TELEMETRY_DISABLED": 1}
    quiet = {"npm_config_prefer_offline": "true", "npm_config_audit": "false", "XDG_CONFIG_HOME": tmp_path / "config"}
    env = environment(ours | quiet) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*command, cwd):
        ran = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    with contextlib.ExitStack() as servers:
        for number, (language, written) in enumerate(STEPS):
            text = written.replace("3000", str(port)).replace("/tmp/trueup-dev", str(tmp_path / "data"))
            if language in FILES:
                (folder / FILES[language]).write_text(text)
            elif ready := next((line for start, line in SERVERS.items() if text.startswith(start)), None):
                child = Child(text, ["sh", "-c", f"exec {text}"], log=tmp_path / f"{number}.log", env=env, cwd=folder)
                servers.enter_context(child).wait_until(lambda child=child, ready=ready: ready in child.output(), 180)
            else:
                run("sh", "-ec", text, cwd=folder)
                folder = folder.joinpath(*re.findall(r"^cd (\w+)$", text, re.MULTILINE))
        assert f"STRIPE_API_BASE=http://{HOST}:" in (folder / ".env.local").read_text()
        run("node", "quickstart.mjs", CHROMIUM, f"http://{HOST}:{port}", cwd=node_project)
    run(node_project / "node_modules/.bin/tsc", "--noEmit", "--incremental", "false", cwd=folder)
