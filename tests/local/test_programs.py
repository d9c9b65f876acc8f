import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from trueup.local import cache, programs


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUEUP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TRUEUP_SYSTEM_PROGRAMS", raising=False)


def test_a_program_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    for version in (11, 21):
        java = tmp_path / str(version) / "java"
        java.parent.mkdir()
        java.write_text(f"#!/bin/sh\necho openjdk {version}.0.2 2024-01-16\n")
        java.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/11:{tmp_path}/21")
    assert programs.find("java", "openjdk") == tmp_path / "21" / "java"


def test_an_interrupted_install_starts_again_from_nothing():
    def interrupted(folder, lock):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("tool", interrupted)
    folder = cache.entry("tool", lambda folder, lock: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_racing_installs_fill_the_cache_once():
    fills = []
    together = threading.Barrier(8)

    def install(_):
        together.wait()
        return cache.entry("tool", lambda folder, lock: fills.append(folder))

    with ThreadPoolExecutor(8) as threads:
        folders = set(threads.map(install, range(8)))
    assert fills == list(folders)
