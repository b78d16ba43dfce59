"""Finds, or installs once, the program that the private server runs."""

import os
import shutil
import sys
from pathlib import Path

from streamsample.errors import ServerError


def server_binary() -> str:
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamsample" / "valkey"
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return str(Path(found).absolute())
    if not (prefix / "installed").exists():
        _install_valkey(prefix)
    return str(prefix / "bin" / "valkey-server")


def _install_valkey(prefix: Path) -> None:
    import asyncio

    try:
        import rattler
    except ImportError:
        raise ServerError(
            "no redis-server or valkey-server is on PATH: install one, set redis.url, or install streamsample "
            'with its extra "local", which fetches one'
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
    (prefix / "installed").touch()
