"""A script that resolves conda packages, and saves each one's record as NUMBER.json.

It is a process of its own because rattler takes its certificates and proxy only from the environment.
"""

import asyncio
import sys
from pathlib import Path

import rattler


def main(folder: str, cache: str, verifies: str, channel: str, *specs: str) -> None:
    """Resolve `specs` on one channel, into `folder`. One that starts with ? only limits a package that others need."""
    limits, wanted = [each[1:] for each in specs if each[0] == "?"], [each for each in specs if each[0] != "?"]
    client = rattler.Client.from_config(rattler.Config.from_toml("" if verifies else "tls-no-verify = true"))
    gateway, system = rattler.Gateway(cache_dir=Path(cache), client=client), rattler.VirtualPackage.detect()
    try:
        records = asyncio.run(
            rattler.solve([channel], wanted, gateway=gateway, virtual_packages=system, constraints=limits)
        )
    except Exception as error:  # rattler's errors share no base class
        raise SystemExit(str(error)) from None
    for at, record in enumerate(records):
        Path(folder, f"{at}.json").write_text(record.to_json(), encoding="utf-8")
        Path(folder, f"{at}.source").write_text(f"{record.file_name}\n{record.url}\n{record.channel}", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
