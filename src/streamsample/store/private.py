"""Runs the private Redis server of a config without `redis.url`, for as long as any command uses it.

The commands coordinate through three file locks, which the system releases however a process ends:

    users  shared by the commands that are using the server
    alive  held by the server itself
    gate   held while starting or stopping the server

The server's parent is a small watcher, which is this module run as a program. It stops the server if the last command
is killed before it can do so.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamsample.errors import ServerError
from streamsample.store.binary import server_binary

_SETTINGS = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "auto-aof-rewrite-min-size": "16mb",  # small, since every start of the server replays this file
    "save": "",
    "hz": "100",  # the server acts on SIGTERM at its next tick, and the last command waits for that
    "loglevel": "warning",
}
_START_POLL_S = 0.005
_WATCH_POLL_S = 0.5


@contextmanager
def private_server(folder: Path) -> Iterator[str]:
    """Yields the socket path of the server that keeps its data in `folder`, which is started if need be."""
    private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        with (folder / "users").open("a") as users_lock:
            with _start_stop_lock(folder):
                fcntl.flock(users_lock, fcntl.LOCK_SH)
                _start_unless_running(folder)
                socket_path = _wait_until_ready(folder)
            yield socket_path
    finally:
        _stop_if_unused(folder)


def private_folder(folder: Path) -> None:
    """Creates a folder that only its owner can open, and that git ignores."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    gitignore = folder / ".gitignore"
    if not gitignore.exists():
        gitignore.write_text("*\n")


@contextmanager
def _start_stop_lock(folder: Path) -> Iterator[None]:
    with (folder / "gate").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_lock(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(path: Path) -> bool:
    with path.open("a") as lock:
        return not _try_lock(lock)


def _start_unless_running(folder: Path) -> None:
    with (folder / "alive").open("a") as alive_lock:
        if not _try_lock(alive_lock):
            return
        (folder / "server.json").unlink(missing_ok=True)
        command = [sys.executable, "-P", "-m", __name__, server_binary(), str(alive_lock.fileno())]
        with (folder / "server.log").open("w") as log:
            watcher = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive_lock.fileno()],  # the watcher passes the lock on to the server
                start_new_session=True,  # Ctrl-C is for the command, which still has a batch to finish
                umask=0o077,
            )
        watcher.wait()  # it forks, and the parent returns at once


def _wait_until_ready(folder: Path) -> str:
    """Returns the server's socket path once it answers there. Raises ServerError if it stops first."""
    while _is_locked(folder / "alive"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            socket_path = str(json.loads((folder / "server.json").read_text())["socket"])
            probe.connect(socket_path)
            probe.sendall(b"PING\r\n")
            if probe.recv(64).startswith(b"+PONG"):
                return socket_path
        time.sleep(_START_POLL_S)
    log_lines = (folder / "server.log").read_text().strip().splitlines()
    last_line = log_lines[-1] if log_lines else ""
    raise ServerError(f"the private Redis server in {folder} stopped: {last_line}")


def _stop_if_unused(folder: Path) -> None:
    with suppress(FileNotFoundError, ProcessLookupError), _start_stop_lock(folder):
        if not _is_locked(folder / "users") and _is_locked(folder / "alive"):
            server_pid = json.loads((folder / "server.json").read_text())["pid"]
            os.kill(server_pid, signal.SIGTERM)
            with (folder / "alive").open("a") as alive_lock:
                fcntl.flock(alive_lock, fcntl.LOCK_EX)  # returns once the server has synced its files and exited


def _run_watcher(binary: str, alive_fd: int) -> None:
    """Starts the server in the current folder, and stops it once no command uses it."""
    # A socket's path may have only about 100 bytes, which rules out the project's folder.
    with tempfile.TemporaryDirectory(prefix="streamsample-", dir="/tmp") as socket_folder:
        settings = _SETTINGS | {"unixsocket": f"{socket_folder}/redis.sock"}
        options = [arg for name, value in settings.items() for arg in (f"--{name}", value)]
        server = subprocess.Popen([binary, *options], pass_fds=[alive_fd])
        Path("server.new").write_text(json.dumps({"pid": server.pid, "socket": settings["unixsocket"]}))
        Path("server.new").replace("server.json")  # so that nobody reads it half written
        os.close(alive_fd)
        while True:
            with suppress(subprocess.TimeoutExpired):
                server.wait(_WATCH_POLL_S)
                return
            if Path("users").exists():
                _stop_if_unused(Path())
            else:
                server.kill()  # its folder has been deleted


if __name__ == "__main__" and os.fork() == 0:
    _run_watcher(binary=sys.argv[1], alive_fd=int(sys.argv[2]))
