"""A folder with a config, driven through the command line as a user would."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple

import tomli_w
import urllib3

from streamsample.cli.main import main
from streamsample.config.pipeline import Config
from streamsample.config.servers import Address
from streamsample.core.times import system_clock
from streamsample.services.session import open_session
from streamsample.web.server import serve
from support.servers import free_port, wait_for

T0 = 1_700_006_400  # a midnight, in epoch seconds
HOUR, DAY = 3600, 86_400


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Project:
    def __init__(self, folder, redis_url=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.clock = system_clock  # tests may give another
        self.folder, self.path = folder, folder / "streamsample.toml"
        self.settings = {"name": f"test-{uuid.uuid4().hex[:8]}", "redis": {"url": redis_url} if redis_url else {}}

    def configure(self, shards=None, **sections):
        self.settings |= sections
        if shards:
            self.settings["redis"]["shards"] = shards
        self.path.write_text(tomli_w.dumps(self.settings))
        return self

    def append(self, name, records):
        with (self.folder / name).open("ab") as file:
            file.writelines((r if isinstance(r, bytes) else json.dumps(r).encode()) + b"\n" for r in records)
        return str(self.folder / name)

    def call(self, *args):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        with redirect_stdout(out), redirect_stderr(err):
            code = main([*map(str, args), "--config", str(self.path)], self.clock)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        out.seek(0)
        return Result(code, out.read(), err.getvalue())

    def ok(self, *args):
        result = self.call(*args)
        assert result.code == 0, result.err
        return result

    def fails(self, *args):
        result = self.call(*args)
        assert result.code == 1, result
        return result.err

    def run(self, *args):
        self.ok("run", "--once", *args)
        return self

    def rows(self, *args):
        return [json.loads(line) for line in self.ok(*args).out.split("\n") if line]

    def status(self):
        return json.loads(self.ok("status", "--json").out)

    def outcomes(self, task):
        return {row["id"]: (row["state"], row["label"], row["revision"]) for row in self.rows("export", task)}

    def answer(self, task, answers):
        return self.call("label", task, self.append(f"answers-{uuid.uuid4().hex[:8]}.jsonl", answers))

    def session(self):
        return open_session(Config.load(self.path), self.clock)

    def written(self, channel):
        with self.session() as session:
            return [json.loads(row) for row in session.output.read(channel)]

    def wipe_redis(self, shard="*"):
        with self.session() as session:
            client = session.store.client
            client.delete(*client.scan_iter(f"streamsample:{{{self.settings['name']}/{shard}}}:*", count=10_000))

    def command(self, *args):
        return [sys.executable, "-m", "streamsample", *args, "--config", str(self.path)]

    @contextmanager
    def spawn(self, *args, **environment):
        with (self.folder / "stderr.log").open("a") as log:
            process = subprocess.Popen(self.command(*args), stderr=log, env=os.environ | environment)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    @contextmanager
    def serve(self):
        """The URL of the API and pages, served by a thread of this process."""
        stop, port = threading.Event(), free_port()
        thread = threading.Thread(
            target=serve, args=[Config.load(self.path), Address("127.0.0.1", port), stop, self.clock]
        )
        thread.start()
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}/openapi.json"), 20, "the server")
            yield f"http://127.0.0.1:{port}"
        finally:
            stop.set()
            thread.join()


def answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False).status == 200
