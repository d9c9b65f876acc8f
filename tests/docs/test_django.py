"""The Django example, by its README, in an environment that has nothing of trueup's."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.markdown import ROOT, blocks
from trueup.local.service import environment


@pytest.mark.long
async def test_its_own_tests_pass_with_only_the_printed_script(bare_stack):
    folder = shutil.copytree(
        ROOT / "examples/django", bare_stack.folder / "app", ignore=shutil.ignore_patterns(".venv")
    )
    env = environment({"DATABASE_URL": bare_stack.url}) | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    }

    async def shell(script):
        command = ["sh", "-ec", f"exec 2>&1; {script}"]
        ran = await asyncio.to_thread(subprocess.run, command, cwd=folder, env=env, capture_output=True, text=True)
        return ran.returncode, ran.stdout

    ((_, steps),) = blocks(folder / "README.md", "sh")
    code, output = await shell(steps)
    assert (code, "Ran 4 tests" in output) == (0, True), output
    assert (await shell(".venv/bin/python manage.py makemigrations --check"))[0] == 0

    # As in production, and then a field that the guard uses is removed.
    for command in (["migrate"], ["plans", "apply", folder / "plans.toml"]):
        assert (await bare_stack.cli(*command)).code == 0
    code, output = await shell(
        ".venv/bin/python manage.py migrate; sed -i.old /archived/d reports/models.py;"
        ".venv/bin/python manage.py makemigrations; .venv/bin/python manage.py migrate"
    )
    assert code == 0, output
    await bare_stack.sql.execute("INSERT INTO reports_project (workspace, name) VALUES ('w', 'One')")
    assert "projects on public.reports_project was lost" in (await bare_stack.cli("status")).out
