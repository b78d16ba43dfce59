"""Redis and Kafka behind TLS, passwords and ACLs."""

import subprocess

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from support.project import Project
from support.servers import LocalKafka, LocalRedis, free_port
from support.small_pipeline import configure, events
from support.topics import Topics

PASSWORD = "s3cr3t/p@ss#word"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A folder with two self-signed certificates for 127.0.0.1: the servers' own, and an unrelated one."""
    folder = tmp_path_factory.mktemp("tls")
    for name in ("server", "unrelated"):
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-days", "2"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", *request, *files], cwd=folder, check=True, capture_output=True)
    (folder / "keystore.pem").write_text((folder / "server.key").read_text() + (folder / "server.pem").read_text())
    return folder


@pytest.fixture(scope="module")
def secured_broker(certificates, local_kafka):
    """A broker with ACLs, as its topics by way of a plain listener, and the address of its SASL_SSL listener."""
    secure_address = f"127.0.0.1:{free_port()}"
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="{PASSWORD}";'

    def settings(server):
        return {
            "listeners": f"{server.settings['listeners']},SASL_SSL://{secure_address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates / "keystore.pem",
        }

    with LocalKafka(settings) as broker:
        yield Topics(broker.bootstrap), secure_address


def test_redis_with_tls_and_a_password(tmp_path, certificates, monkeypatch):
    certificate = str(certificates / "server.pem")
    key = str(certificates / "server.key")
    server = LocalRedis()
    server.options = ["--port", "0", "--tls-port", str(server.port), "--requirepass", PASSWORD]
    server.options += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with server:
        url = f"rediss://127.0.0.1:{server.port}"
        settings = {"url": url, "ca_file": certificate, "cert_file": certificate, "key_file": key}
        project = configure(Project(tmp_path), redis=settings)
        monkeypatch.setenv("STREAMSAMPLE_REDIS__PASSWORD", PASSWORD)
        printed = [project.ok(*command) for command in (["check"], ["run"], ["status", "--json"])]
        assert len(project.rows("sample", "s")) == 10

        monkeypatch.setenv("STREAMSAMPLE_REDIS__PASSWORD", PASSWORD + "x")
        printed.append(project.fails("status"))
        assert "password" in printed[-1]

        project.configure(redis=settings | {"ca_file": str(certificates / "unrelated.pem")})
        assert "CERTIFICATE_VERIFY_FAILED" in project.fails("run")

        monkeypatch.setenv("STREAMSAMPLE_REDIS__URL", f"rediss://:{PASSWORD}@127.0.0.1:{server.port}")
        printed.append(project.fails("status"))
        assert "s3cr3t" not in str(printed)


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_kafka_with_sasl_and_tls(project, secured_broker, certificates, monkeypatch, client):
    topics, secure_address = secured_broker
    topic = topics.create()
    topics.send(topic, events(0, 50))
    kafka = {"bootstrap": secure_address, "client": client, "security_protocol": "SASL_SSL", "username": "reader"}
    project.configure(
        kafka=kafka | {"ca_file": str(certificates / "server.pem")},
        events={"topic": topic},
        samples={"all": {"rate": 1}},
        output={"topic": project.settings["name"]},
    )
    monkeypatch.setenv("STREAMSAMPLE_KAFKA__PASSWORD", PASSWORD)
    assert len(project.run().rows("sample", "all")) == 50

    monkeypatch.setenv("STREAMSAMPLE_KAFKA__PASSWORD", PASSWORD + "x")
    refusal = project.call("run")
    assert refusal.code
    assert "uthentication" in refusal.err
    assert "s3cr3t" not in refusal.err


def allow(principal, operation, topic):
    """Returns an ACL. Once a topic has one, everything else on that topic is denied."""
    return ACL(principal, "*", operation, ACLPermissionType.ALLOW, ResourcePattern(ResourceType.TOPIC, topic))


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_topics_whose_settings_may_not_be_read_stop_nothing(project, secured_broker, client):
    topics, _ = secured_broker
    output = project.settings["name"]
    topic = topics.create()
    topics.send(topic, events(0, 50))
    kafka = {"bootstrap": topics.bootstrap, "client": client}
    configure(project, {"topic": topic}, kafka=kafka, output={"topic": output}).run()

    read_and_write_only = [
        allow("User:ANONYMOUS", operation, name)
        for operation in (ACLOperation.READ, ACLOperation.WRITE)
        for name in (topic, f"{output}.journal")
    ]
    with topics.admin() as admin:
        admin.create_acls([*read_and_write_only, allow("User:other", ACLOperation.READ, f"{output}.dead")])
    topics.send(topic, events(50, 60))
    assert project.run().status()["sources"]["events"]["read"] == 60
    assert f"warn  the settings of the output topic {output}.journal may not be read" in project.ok("check").out
