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
HOUR = 3600
DAY = 86_400


class Result(NamedTuple):
    """A command's exit code, and what it printed."""

    code: int
    out: str
    err: str


class Project:
    """A pipeline with a name of its own. Without `redis_url`, its commands use a private Redis."""

    def __init__(self, folder, redis_url=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.clock = system_clock  # tests may give another
        self.folder = folder
        self.path = folder / "streamsample.toml"
        self.settings = {"name": f"test-{uuid.uuid4().hex[:8]}", "redis": {"url": redis_url} if redis_url else {}}

    def configure(self, shards=None, **sections):
        """Writes the config file from `settings`, with these top-level sections added or replaced."""
        self.settings |= sections
        if shards:
            self.settings["redis"]["shards"] = shards
        self.path.write_text(tomli_w.dumps(self.settings))
        return self

    def append(self, name, records):
        """Appends records to a JSON Lines file, and returns its path. Bytes are written as they are."""
        path = self.folder / name
        with path.open("ab") as file:
            for record in records:
                line = record if isinstance(record, bytes) else json.dumps(record).encode()
                file.write(line + b"\n")
        return str(path)

    def call(self, *args):
        """Runs a command in this process, and then restores the signal handlers that it may have set."""
        out = io.TextIOWrapper(io.BytesIO(), "utf-8")
        err = io.StringIO()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        with redirect_stdout(out), redirect_stderr(err):
            code = main([*map(str, args), "--config", str(self.path)], self.clock)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        out.seek(0)
        return Result(code, out.read(), err.getvalue())

    def ok(self, *args):
        """Runs a command that must succeed, and returns its Result."""
        result = self.call(*args)
        assert result.code == 0, result.err
        return result

    def fails(self, *args):
        """Runs a command that must exit with 1, and returns its error message."""
        result = self.call(*args)
        assert result.code == 1, result
        return result.err

    def run(self, *args):
        """Runs the pipeline to the end of its input."""
        self.ok("run", "--once", *args)
        return self

    def rows(self, *args):
        """Runs a command that prints JSON Lines, and returns the rows."""
        return [json.loads(line) for line in self.ok(*args).out.split("\n") if line]

    def status(self):
        return json.loads(self.ok("status", "--json").out)

    def outcomes(self, task):
        """Returns {id: (state, label, revision)} from a task's export."""
        return {row["id"]: (row["state"], row["label"], row["revision"]) for row in self.rows("export", task)}

    def answer(self, task, answers):
        """Gives answers to the queue with `label`, and returns the command's Result."""
        return self.call("label", task, self.append(f"answers-{uuid.uuid4().hex[:8]}.jsonl", answers))

    def session(self):
        return open_session(Config.load(self.path), self.clock)

    def written(self, channel):
        """Returns the raw rows of one channel of the output, with any repeats."""
        with self.session() as session:
            return [json.loads(row) for row in session.output.read(channel)]

    def wipe_redis(self, shard="*"):
        """Deletes this pipeline's keys, of one shard or of all."""
        with self.session() as session:
            client = session.store.client
            client.delete(*client.scan_iter(f"streamsample:{{{self.settings['name']}/{shard}}}:*", count=10_000))

    def command(self, *args):
        """Returns the arguments that run a command in a process of its own."""
        return [sys.executable, "-m", "streamsample", *args, "--config", str(self.path)]

    @contextmanager
    def spawn(self, *args, **environment):
        """Yields the process of a running command, and kills it afterwards. Its stderr goes to stderr.log."""
        with (self.folder / "stderr.log").open("a") as log:
            process = subprocess.Popen(self.command(*args), stderr=log, env=os.environ | environment)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    @contextmanager
    def serve(self):
        """Serves the API and the pages from a thread of this process, and yields their URL."""
        stop = threading.Event()
        port = free_port()
        address = Address("127.0.0.1", port)
        thread = threading.Thread(target=serve, args=[Config.load(self.path), address, stop, self.clock])
        thread.start()
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}/openapi.json"), 20, "the server")
            yield f"http://127.0.0.1:{port}"
        finally:
            stop.set()
            thread.join()


def answers(url):
    """Returns whether a GET of the URL succeeds."""
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False).status == 200
    return False
