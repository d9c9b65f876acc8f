"""Fetches the servers and the releases before pytest starts, which would hide the progress of a first download."""

from benchmarks import release
from trueup.local.stack import local_servers

if release.is_in_history():
    for version in release.COMMITS:
        release.python(version)
with local_servers(None, kafka=True):
    pass
