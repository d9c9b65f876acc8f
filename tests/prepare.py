"""Fetches the servers before pytest starts, which would hide the progress of a first download."""

from trueup.local.stack import local_servers

with local_servers(None, kafka=True):
    pass
