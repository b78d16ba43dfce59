"""With no [redis], commands share a private server, which stops when the last of them ends."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from streamsample.store.binary import server_binary
from support.project import Project
from support.servers import wait_for


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / ("a folder whose path is too long for a socket " * 3))
    project.append("events.jsonl", [{"n": n} for n in range(3000)])
    return project.configure(events={"path": "events.jsonl"}, samples={"s": {"size": 10}})


def server_details(project):
    """Returns the "pid" and "socket" of the server that was started last."""
    return json.loads((project.folder / ".streamsample/redis/server.json").read_text())


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def test_state_is_kept_between_commands_and_the_server_is_not(project):
    project.run()
    assert not is_running(server_details(project)["pid"])
    assert project.status()["sources"]["events"]["read"] == 3000
    assert len(project.rows("sample", "s")) == 10


def test_only_its_owner_can_reach_it(project):
    with project.session() as session:
        assert session.store.client.config_get("port") == {"port": "0"}
        socket = Path(server_details(project)["socket"])
        for path in (socket, socket.parent, project.folder / ".streamsample"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    wait_for(lambda: not socket.parent.exists())


def test_commands_at_the_same_time_share_it(project):
    commands = [project.command(*args) for args in (["run"], ["status"], ["run"], ["sample", "s"], ["run"])]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for command in commands]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 5, errors
    assert not is_running(server_details(project)["pid"])
    assert project.status()["samples"] == {"s": {"offered": 3000}}


def test_it_stops_when_its_last_user_is_killed(project):
    script = (
        "import sys, pathlib; from streamsample.store.private import private_server\n"
        "with private_server(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, project.folder / ".streamsample/redis"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        project.run()
        pid = server_details(project)["pid"]
        assert is_running(pid)
        user.kill()
    wait_for(lambda: not is_running(pid), seconds=10)
    assert project.status()["sources"]["events"]["read"] == 3000


def test_without_a_server_program_the_error_says_how_to_get_one(project, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert 'its extra "local"' in project.fails("run")


def test_a_redis_that_is_too_old_is_not_used(monkeypatch, tmp_path):
    fake_redis = tmp_path / "redis-server"
    fake_redis.write_text("#!/bin/sh\necho 'Redis server v=6.0.16 sha=00000000:0 malloc=jemalloc-5.2.1 bits=64'\n")
    fake_redis.chmod(0o755)
    prefix = tmp_path / "streamsample/valkey"
    prefix.mkdir(parents=True)
    (prefix / "installed").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert server_binary() == str(prefix / "bin/valkey-server")
    fake_redis.write_text(fake_redis.read_text().replace("6.0.16", "10.0.1"))
    assert server_binary() == str(fake_redis)
