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
    "0010_queue_moves_profiles": "d9f003a496ce49f98abc5ab18e416f9618f424a92671c852bba59248b592f766",
    "0011_pricing": "36ec8f309c27df5d18ade12ad8e167b1a322517bb861a6be17cbbbf393228097",
    "0012_usage": "d5a37ba57c513dfe99f18be782b549160f58e60ba38104284a756649447881f6",
    "0013_listing": "4020be33cb2c6362336af5d7dd7ad18b8be83eb60dbb9d9fb2d86dabcf2a4444",
    "0014_feed": "5be4bf42969cf21bbe01673b015205086e9f47f971de5e100af5e6489b3c7cd0",
    "0015_twins": "e141f80830ca06c8d69f7d369981e5d96adfc66727e8ff62d3c0f80de8677824",
}
MIGRATIONS = sorted((ROOT / "tables/migrations").iterdir())


def test_released_migrations_are_unedited():
    released = MIGRATIONS[: release.LATEST]
    assert {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in released} == RELEASED


def test_new_migrations_hold_no_functions_or_views():
    """They may move an old one out of a new one's way."""
    for path in MIGRATIONS[9:]:
        assert not re.search(r"(CREATE|REPLACE|ALTER) (FUNCTION|VIEW)(?! %s RENAME)", path.read_text()), (
            "use tables/schema/"
        )


def test_changed_functions_come_with_a_new_version(released_python):
    """The version is all that keeps the last release's `migrate` from putting its functions back."""
    changed = subprocess.call(
        ["git", "diff", "--quiet", release.COMMITS[release.LATEST], "--", "tables/schema"], cwd=ROOT
    )
    assert not changed or len(MIGRATIONS) > release.LATEST, "add a migration, even an empty one"
