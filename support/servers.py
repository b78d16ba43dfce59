"""Real Kafka and Redis for tests and benchmarks: containers where Docker runs, local processes otherwise."""

import hashlib
import os
import random
import select
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import redis
from filelock import FileLock

from streamsample.store.binary import server_binary

CLUSTER_SLOTS = 16_384
CLUSTER_PRIMARIES = 3
POM = Path(__file__).with_name("kafka-pom.xml")
BROKER_SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "log.retention.ms": -1,
}


class UnavailableError(Exception):
    """A program that a test needs is not installed."""


@cache
def docker_runs():
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True, check=False).returncode == 0


_PORTS = iter(random.SystemRandom().sample(range(12_000, 32_000, 2), 5000))


def free_port():
    """Returns a free loopback port whose successor is free too.

    It is below the range for outgoing connections, one of which could take it while its server restarts.
    """
    for port in _PORTS:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port
    raise OSError("no free port")


def wait_for(condition, seconds=60, what="a condition"):
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return result


class LocalServer:
    """A process on loopback with its files in a temporary folder. It can be killed and started again.

    A subclass has `command()`, which returns the arguments to run, and `answers()`, which tells whether it is ready.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="streamsample-test-"))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as file:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=file, stderr=file)

        def is_up():
            assert self.process.poll() is None, log.read_text()[-3000:]
            with suppress(OSError, redis.RedisError):
                return self.answers()

        wait_for(is_up, what=type(self).__name__)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class LocalRedis(LocalServer):
    """One Redis server. `options` are added to its command line."""

    def __init__(self, *options):
        super().__init__()
        self.options = options
        self.url = f"redis://127.0.0.1:{self.port}"

    def command(self):
        return [server_binary(), "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.options]

    def client(self):
        return redis.Redis(port=self.port, host="127.0.0.1", protocol=2)

    def answers(self):
        with socket.create_connection(("127.0.0.1", self.port)) as probe:
            if "--tls-port" in self.options:
                return True
            probe.sendall(b"PING\r\n")
            return not probe.recv(64).startswith(b"-LOADING")


class LocalKafka(LocalServer):
    """One Kafka broker in KRaft mode. `settings(server)` returns properties to add or to override."""

    def __init__(self, settings=lambda server: {}):
        self.java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{kafka_jars()}/*"]
        super().__init__()
        self.bootstrap = f"127.0.0.1:{self.port}"
        controller = f"127.0.0.1:{free_port()}"
        self.settings = BROKER_SETTINGS | {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "log.dirs": self.folder / "data",
        }
        self.settings |= settings(self)

    def command(self):
        """Writes the properties and formats the storage, unless an earlier start has, and returns the arguments."""
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        storage = ["kafka.tools.StorageTool", "format", "-g", "-t", "c3RyZWFtc2FtcGxlLXRlcw", "-c", properties]
        subprocess.run([*self.java, *storage], check=True, capture_output=True)
        (self.folder / "log").write_text("")  # so that `answers` does not see an earlier start
        return [*self.java, "kafka.Kafka", properties]

    def answers(self):
        return "Kafka Server started" in (self.folder / "log").read_text()


class LocalCluster(ExitStack):
    """Redis Cluster: three primaries, each with a replica if asked."""

    def __init__(self, *options, replicas=False):
        super().__init__()
        self.options = options
        self.count = 2 * CLUSTER_PRIMARIES if replicas else CLUSTER_PRIMARIES

    def __enter__(self):
        bus_ports = [free_port() for _ in range(self.count)]
        settings = ("--cluster-enabled", "yes", "--cluster-node-timeout", "4000", "--repl-diskless-sync-delay", "0")
        self.nodes = [
            self.enter_context(LocalRedis(*settings, "--cluster-port", str(port), *self.options)) for port in bus_ports
        ]
        clients = [node.client() for node in self.nodes]
        primaries = clients[:CLUSTER_PRIMARIES]
        replicas = clients[CLUSTER_PRIMARIES:]
        for number, primary in enumerate(primaries):
            first_slot = CLUSTER_SLOTS * number // CLUSTER_PRIMARIES
            last_slot = CLUSTER_SLOTS * (number + 1) // CLUSTER_PRIMARIES - 1
            primary.execute_command("CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot)
        for number, client in enumerate(clients):
            for earlier_node, bus_port in zip(self.nodes[:number], bus_ports, strict=False):
                client.execute_command("CLUSTER", "MEET", "127.0.0.1", earlier_node.port, bus_port)
        wait_for(lambda: all(map(self._knows_every_node, clients)), what="the cluster")

        for primary, replica in zip(primaries, replicas, strict=False):
            replica.execute_command("CLUSTER", "REPLICATE", primary.execute_command("CLUSTER", "MYID"))
        wait_for(lambda: all(replica.info().get("master_link_status") == "up" for replica in replicas))
        self.url = self.nodes[0].url
        return self

    def _knows_every_node(self, client):
        info = client.execute_command("CLUSTER", "INFO")
        has_met_all = b"handshake" not in client.execute_command("CLUSTER", "NODES")
        return has_met_all and b"cluster_state:ok" in info and b"cluster_known_nodes:%d" % self.count in info


class Proxy(socketserver.ThreadingTCPServer):
    """A TCP proxy on loopback. Each connection goes to whichever port is the `target` when it is made."""

    daemon_threads = True

    def __init__(self, target):
        self.target = target
        self.port = free_port()
        super().__init__(("127.0.0.1", self.port), None)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as upstream:
            peers = {request: upstream, upstream: request}
            while True:
                readable, _, _ = select.select(list(peers), [], [])
                sender = readable[0]
                data = sender.recv(2**16)
                if not data:
                    return
                peers[sender].sendall(data)


def kafka_jars():
    """Returns the folder of Kafka's jars, which Maven fetches the first time."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    jars = cache_home / "streamsample" / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not shutil.which("java") or not (shutil.which("mvn") or (jars / "complete").exists()):
        raise UnavailableError("no Kafka: install Java 17 or newer and Maven (most tests can also use Docker)")
    jars.mkdir(parents=True, exist_ok=True)
    with FileLock(jars / "lock"):  # tests run in several processes
        if not (jars / "complete").exists():
            fetch = ["mvn", "-B", "-q", "-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
            if subprocess.run(fetch, check=False).returncode:
                raise UnavailableError(
                    f"no Kafka: start a Docker engine, or get `mvn -f {POM} dependency:resolve` to work"
                )
            (jars / "complete").touch()
    return jars


@contextmanager
def kafka_server():
    """Runs a Kafka broker, and yields its bootstrap address."""
    if docker_runs():
        from testcontainers.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        for key, value in BROKER_SETTINGS.items():
            container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
        with container:
            yield container.get_bootstrap_server()
    else:
        with LocalKafka() as server:
            yield server.bootstrap


@contextmanager
def redis_server():
    """Runs a Redis server, and yields its URL."""
    if docker_runs():
        from testcontainers.redis import RedisContainer

        with RedisContainer("redis:7.0") as container:
            yield f"redis://{container.get_container_host_ip()}:{container.get_exposed_port(6379)}"
    else:
        with LocalRedis() as server:
            yield server.url
