"""Finds the Redis or Valkey program for the private server, or installs one the first time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from streamsample.errors import ServerError

_OLDEST_VERSION = 7


def server_binary() -> str:
    """Returns the path of a server that is new enough: the one on PATH, or else the copy in the user's cache."""
    for name in ("redis-server", "valkey-server"):
        path = shutil.which(name)
        if path and not _is_too_old(path):
            return str(Path(path).absolute())
    cache_folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache_folder / "streamsample" / "valkey"
    if not (prefix / "installed").exists():
        _install_valkey(prefix)
    return str(prefix / "bin" / "valkey-server")


def _is_too_old(binary: str) -> bool:
    banner = subprocess.run([binary, "--version"], capture_output=True, check=False).stdout
    major_version = re.search(rb"\bv=(\d+)", banner)
    return major_version is not None and int(major_version[1]) < _OLDEST_VERSION


def _install_valkey(prefix: Path) -> None:
    import asyncio

    try:
        import rattler
    except ImportError:
        raise ServerError(
            f"no redis-server or valkey-server of version {_OLDEST_VERSION} or newer is on PATH: install one, set "
            'redis.url, or install streamsample with its extra "local", which fetches one'
        ) from None

    async def install() -> None:
        packages = await rattler.solve(
            ["conda-forge"], ["valkey-server"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, prefix, show_progress=False)

    print(f"Installing valkey-server from conda-forge into {prefix}, once.", file=sys.stderr)
    try:
        asyncio.run(install())
    except Exception as error:
        raise ServerError(f"valkey-server could not be installed; install redis-server instead: {error}") from error
    (prefix / "installed").touch()  # last, so that an installation that was cut short is done again
