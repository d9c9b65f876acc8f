"""Installs one conda-forge package: `python -m trueup.local.conda SPEC PREFIX DOWNLOADS`.

It is a process of its own so that rattler's threads and event loop stay out of the caller's, and a download can be
interrupted.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, prefix: Path, downloads: Path) -> None:
    client = rattler.Client.default_client()
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "repodata", client=client, show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", client=client, execute_link_scripts=False)


def main() -> None:
    spec, prefix, downloads = sys.argv[1:]
    os.umask(0o022)  # Root's copy of Postgres is run by another user.
    status = 0
    try:
        asyncio.run(install(spec, Path(prefix), Path(downloads)))
    except Exception as error:  # rattler's errors share no base class.
        print(f"  {type(error).__name__}: {error}", file=sys.stderr)
        status = 1
    # rattler's threads can crash an interpreter that is shutting down, which would look like a failed install.
    os._exit(status)


if __name__ == "__main__":
    main()
