"""What has been released stays as it is."""

import hashlib
import re
import subprocess

from benchmarks import release
from tests.docs.markdown import ROOT

RELEASED = {
    "0001_tables": "f4d113614db26b712b11e1f52cf1df7a5e9667dce6d897bb746421858ba021dd",
    "0002_entitlements": "9875285ebc5f51418f6d9459c425c5e4a88559acf57365faa01f4830abe31575",
    "0003_intake": "64da4ac3faa621f32f9dafa1174d85c5b527754f33862383e82ea9a8c1327862",
    "0004_budget": "967ab96800046b9bb7a7c36dbc2b6ce0091618a2305db429d54e87d936beaacd",
    "0005_work": "14dfd8e815db5260f05868fa4c2df5da9827058904dafd374d89df3a80683b44",
    "0006_scan": "56d597681fe9495d8cfc2bdba5fbbe2cb936685abd2ae98467399f160342e24a",
    "0007_limits": "e067ba88b44791711441974af4b2fb13bb09ff8e3cf3f68e14e9a87f32279ef9",
    "0008_figures": "120fb5514fcea4e87a31d977c9a954f345e87ec35160eb3908336375aa934ebd",
    "0009_access": "2039cc6dd4648382118061c43de1a810feb54ea51775f80f4a3d1b45ef5e54fc",
}
MIGRATIONS = sorted((ROOT / "tables/migrations").iterdir())


def test_released_migrations_are_unedited():
    released = MIGRATIONS[: release.SCHEMA_VERSION]
    assert {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in released} == RELEASED


def test_new_migrations_hold_no_functions_or_views():
    for path in MIGRATIONS[release.SCHEMA_VERSION :]:
        assert not re.search(r"(CREATE|REPLACE|ALTER|DROP) (FUNCTION|VIEW)", path.read_text()), "use tables/schema/"


def test_changed_functions_come_with_a_new_version(old):
    """The version is all that keeps the last release's `migrate` from putting its functions back."""
    changed = subprocess.call(["git", "diff", "--quiet", release.COMMIT, "--", "tables/schema"], cwd=ROOT)
    assert not changed or len(MIGRATIONS) > release.SCHEMA_VERSION, "add a migration, even an empty one"
