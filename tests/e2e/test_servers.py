"""Servers that are secured, full, wiped, clustered or shared."""

import os
import signal
import subprocess
import time

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from support import faults
from support.project import DAY, HOUR, T0, Project
from support.servers import LocalCluster, LocalKafka, LocalRedis, free_port, wait_for
from support.topics import Topics

SOURCE = {"id": "id", "time": "ts"}
PASSWORD = "s3cr3t/p@ss#word"


def events(start, stop):
    return [{"id": n, "ts": T0 + 60 * n} for n in range(start, stop)]


def job(project, source=None, labels=None, **sections):
    project.append("events.jsonl", [] if source else events(0, 500))
    project.append("labels.jsonl", [] if labels else events(0, 500)[::5])
    feedback = SOURCE | {"window": "1h", "default": False} | (labels or {"path": "labels.jsonl"})
    return project.configure(
        events=SOURCE | (source or {"path": "events.jsonl"}),
        samples={"s": {"size": 10}, "trace": {"rate": 0.1}, "rows": {"of": "t", "size": 10}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "24/day"}}},
        **sections,
    )


def everything(project):
    return [project.rows("sample", name) for name in ("s", "trace", "rows")], project.outcomes("t")


def test_a_short_fault_run(tmp_path, local_kafka):
    summary = faults.run(tmp_path, 20_000, kills=1)
    assert summary["outcomes"]["observed"] > 1000
    assert summary["repeated_rows"] > 0  # what Redis lost was really done again


def test_a_cluster_gives_what_one_server_does(project, tmp_path):
    with LocalCluster() as cluster:
        spread = job(Project(tmp_path / "spread", cluster.url), shards=8).run()
        assert all(node.client().dbsize() for node in cluster.nodes)
        assert everything(spread) == everything(job(project).run())
        spread.ok("reset", "task", "t")
        assert spread.run().outcomes("t") == project.outcomes("t")
        assert "primaries hold no shard" in job(Project(tmp_path / "narrow", cluster.url)).ok("check").out


def test_a_redis_that_may_evict_is_refused(tmp_path):
    with LocalRedis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as server:
        project = job(Project(tmp_path, server.url))
        assert "set maxmemory-policy to noeviction" in project.fails("run")
        assert server.client().dbsize() == 0


def test_when_redis_is_full_the_labels_that_free_it_still_get_in(tmp_path, topics):
    event_topic, label_topic = topics.create(), topics.create()
    noise = [event | {"noise": os.urandom(500).hex()} for event in events(0, 20_000)]
    topics.pour(event_topic, noise)
    with LocalRedis("--maxmemory", "6mb") as server:
        project = Project(tmp_path, server.url)
        job(project, {"topic": event_topic}, {"topic": label_topic}, kafka={"bootstrap": topics.bootstrap})
        with project.spawn("run") as worker:
            wait_for(lambda: list(project.status()["workers"].values()) == ["Redis is out of memory"])
            assert project.status()["sources"]["events"]["read"] < 20_000
            topics.pour(label_topic, events(0, 20_000)[::10])
            wait_for(lambda: project.status()["sources"]["events"]["read"] == 20_000)
            worker.terminate()
            assert worker.wait(20) == 0
        assert project.run().status()["tasks"]["t"]["join"]["events"]["observed"] == 2000
    assert (tmp_path / "stderr.log").read_text().count("reading topic") == 1  # it never left the group


@pytest.mark.parametrize("shard", ["*", "2"])
def test_a_wipe_is_noticed_and_mended_on_request(project, shard):
    before = everything(job(project, shards=3).run())
    project.wipe_redis(shard)
    for command in ("run", "status"):
        assert "Redis has lost the state" in project.fails(command)
    assert project.outcomes("t") == before[1]
    assert everything(project.run("--rebuild")) == before
    assert project.status()["balanced"]


def test_a_wipe_stops_a_running_worker(project, topics):
    topics.send(topic := topics.create(), events(0, 10))
    project.configure(kafka={"bootstrap": topics.bootstrap}, events={"topic": topic})
    with project.spawn("run") as worker:
        wait_for(lambda: project.status()["sources"]["events"]["read"])
        project.wipe_redis()
        assert worker.wait(20) == 1
    assert "--rebuild" in (project.folder / "stderr.log").read_text()


def test_two_pipelines_share_a_redis_but_not_an_output(new_project, tmp_path):
    first, second = job(new_project(), name="shared"), job(new_project(), name="shared.2", seed=1)
    alone = everything(first.run())
    second.run().ok("reset", "task", "t")
    second.wipe_redis()
    assert everything(first) == alone
    third = job(new_project(), output={"path": str(first.folder / ".streamsample/output/shared")})
    assert 'belongs to the pipeline "shared"' in third.fails("run")


def test_one_sample_or_task_is_reset_alone(new_project):
    project, fresh = job(new_project()).run(), job(new_project())
    [item] = project.rows("queue", "t", "--limit", 1)
    project.answer("t", [{"id": item["id"], "label": True}])
    untouched, queued = project.rows("sample", "s"), project.status()["tasks"]["t"]["queue"]["items"]["queued"]
    for own in (project, fresh):
        own.settings["samples"]["trace"] = {"rate": 0.02}
        own.settings["tasks"]["t"]["feedback"] |= {"window": "10m", "hold": 0.5}
        own.configure()
    assert "`streamsample reset sample trace`" in project.fails("run")
    project.ok("reset", "sample", "trace")
    assert "`streamsample reset task t`" in project.fails("run")
    assert project.ok("reset", "task", "t").out.startswith("Reset task t, sample rows.")

    def ids(own, *command):
        return [(row["id"], row["probability"]) for row in own.rows(*command)]

    for command in (("sample", "trace"), ("sample", "rows"), ("export", "t", "--source", "feedback")):
        assert ids(project.run(), *command) == ids(fresh.run(), *command) != []
    assert project.rows("sample", "s") == untouched
    assert project.status()["tasks"]["t"]["queue"]["items"]["queued"] == queued  # the budget is not spent again
    assert [row["id"] for row in project.rows("export", "t", "--source", "answer")] == [item["id"]]
    project.wipe_redis()
    assert ids(project.run("--rebuild"), "sample", "trace") == ids(fresh, "sample", "trace")


def test_state_in_a_later_format_is_refused(project):
    with job(project).run().session() as session:
        session.store.client.hset(session.store.home.key("terms"), "format", 3)
    for command in (["run"], ["export", "t"], ["reset", "task", "t"]):
        assert "has format 3, and this version reads 2" in project.fails(*command)


def test_output_files_are_kept_for_their_retention_and_the_journal_for_ever(project):
    job(project, output={"path": "out", "retention": "10d"}).append("events.jsonl", [b"broken"])
    rows = len(project.run().written("labelled"))

    def age(seconds):
        for path in project.folder.glob("out/*"):
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)

    age(9 * DAY)
    project.append("events.jsonl", [{"id": "new", "ts": T0 + 9 * HOUR}])
    project.append("labels.jsonl", [{"id": "new", "ts": T0 + 9 * HOUR}])
    later = len(project.run().written("labelled")) - rows
    assert later > 0
    age(2 * DAY)
    assert (len(project.run().written("labelled")), len(project.written("dead"))) == (later, 1)
    age(400 * DAY)
    assert [path.name for path in project.run().folder.glob("out/*")] == ["journal.jsonl"]


def test_output_files_say_before_when_their_rows_may_have_been_deleted(project):
    def deleted_before(channel):
        with project.session() as session:
            return session.output.deleted_before(channel)

    job(project, output={"path": "out", "retention": "10d"}).run()
    assert deleted_before("labelled") is None
    written = int(time.time()) - 11 * DAY
    os.utime(project.folder / "out/labelled.jsonl", (written, written))
    project.run().configure(output={"path": "out"}).wipe_redis()
    assert deleted_before("labelled") == written * 10**6 + 1
    assert deleted_before("queue") is None


def test_workers_share_the_topics_are_restarted_and_leave_the_group_on_sigterm(project, topics):
    topics.send(topic := topics.create(4), events(0, 1000), key="id")
    project.configure(kafka={"bootstrap": topics.bootstrap, "session_timeout": "3s"}, events={"topic": topic})
    group = f"streamsample.{project.settings['name']}"

    def members():
        with topics.admin() as admin:
            return len(admin.describe_groups([group])[group]["members"])

    def pids():
        return {int(name.rpartition("-")[2]) for name in project.status()["workers"]}

    with project.spawn("run", "--workers", "2") as parent:
        wait_for(lambda: len(pids()) == 2 and members() == 2)
        assert "stop the workers first" in project.fails("reset", "sample", "any")
        os.kill(min(first := pids()), signal.SIGKILL)
        wait_for(lambda: pids() - first)
        topics.send(topic, events(1000, 2000), key="id")
        wait_for(lambda: project.status()["sources"]["events"]["read"] == 2000 and members() == 2)
        parent.terminate()
        assert parent.wait(20) == 0
        assert members() == 0


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name in ("own", "other"):
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-days", "2"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", *request, *files], cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "own.key").read_text() + (folder / "own.pem").read_text())
    return folder


def test_redis_with_tls_and_a_password(tmp_path, certificates, monkeypatch):
    files = {"cert-file": "own.pem", "key-file": "own.key", "ca-cert-file": "own.pem"}
    server = LocalRedis()
    server.options = ["--port", "0", "--tls-port", str(server.port), "--requirepass", PASSWORD]
    server.options += [part for option, name in files.items() for part in (f"--tls-{option}", str(certificates / name))]
    with server:
        tls = {"ca_file": "own.pem", "cert_file": "own.pem", "key_file": "own.key"}
        settings = {"url": f"rediss://127.0.0.1:{server.port}"} | {k: str(certificates / v) for k, v in tls.items()}
        project = job(Project(tmp_path), redis=settings)
        monkeypatch.setenv("STREAMSAMPLE_REDIS__PASSWORD", PASSWORD)
        shown = [project.ok(*command) for command in (["check"], ["run"], ["status", "--json"])]
        assert len(project.rows("sample", "s")) == 10
        monkeypatch.setenv("STREAMSAMPLE_REDIS__PASSWORD", PASSWORD + "x")
        shown.append(project.fails("status"))
        assert "password" in shown[-1]
        assert "CERTIFICATE_VERIFY_FAILED" in project.configure(
            redis=settings | {"ca_file": str(certificates / "other.pem")}
        ).fails("run")
        monkeypatch.setenv("STREAMSAMPLE_REDIS__URL", f"rediss://:{PASSWORD}@127.0.0.1:{server.port}")
        shown.append(project.fails("status"))
        assert "s3cr3t" not in str(shown)


@pytest.fixture(scope="module")
def secured_broker(certificates, local_kafka):
    secure = f"127.0.0.1:{free_port()}"
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="{PASSWORD}";'

    def settings(server):
        return {
            "listeners": f"{server.settings['listeners']},SASL_SSL://{secure}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates / "both.pem",
        }

    with LocalKafka(settings) as broker:
        yield Topics(broker.bootstrap), secure


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_kafka_with_sasl_and_tls(project, secured_broker, certificates, monkeypatch, client):
    topics, secure = secured_broker
    topics.send(topic := topics.create(), events(0, 50))
    kafka = {"bootstrap": secure, "client": client, "security_protocol": "SASL_SSL", "username": "reader"}
    project.configure(
        kafka=kafka | {"ca_file": str(certificates / "own.pem")},
        events={"topic": topic},
        samples={"all": {"rate": 1}},
        output={"topic": project.settings["name"]},
    )
    monkeypatch.setenv("STREAMSAMPLE_KAFKA__PASSWORD", PASSWORD)
    assert len(project.run().rows("sample", "all")) == 50
    monkeypatch.setenv("STREAMSAMPLE_KAFKA__PASSWORD", PASSWORD + "x")
    code, _, refusal = project.call("run")
    assert code
    assert "uthentication" in refusal
    assert "s3cr3t" not in refusal


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_topics_whose_settings_may_not_be_read_stop_nothing(project, secured_broker, client):
    topics, _ = secured_broker
    out = project.settings["name"]
    topics.send(topic := topics.create(), events(0, 50))
    job(project, {"topic": topic}, kafka={"bootstrap": topics.bootstrap, "client": client}, output={"topic": out}).run()

    def allow(principal, operation, name):
        return ACL(principal, "*", operation, ACLPermissionType.ALLOW, ResourcePattern(ResourceType.TOPIC, name))

    rules = [
        allow("User:ANONYMOUS", operation, name)
        for operation in (ACLOperation.READ, ACLOperation.WRITE)
        for name in (topic, f"{out}.journal")
    ]
    with topics.admin() as admin:
        admin.create_acls([*rules, allow("User:other", ACLOperation.READ, f"{out}.dead")])
    topics.send(topic, events(50, 60))
    assert project.run().status()["sources"]["events"]["read"] == 60
    assert f"warn  the settings of the output topic {out}.journal may not be read" in project.ok("check").out
