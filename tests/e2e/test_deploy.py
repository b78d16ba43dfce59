"""The deployment files, each through its own tool, and their commands and config on local servers."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
import yaml

from streamsample.worker.metrics import METRICS
from support.servers import free_port, wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent
ALERTS = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]


def tool(name, *args, **options):
    """Runs a program that must succeed, and returns what it printed. Outside CI, a missing one skips the test."""
    program = shutil.which(name, path=f"{BIN}:{os.environ['PATH']}")
    if not program and not os.environ.get("CI"):
        pytest.skip(f"no {name}: .ci/run shows how to install it")
    done = subprocess.run([program, *args], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    services = json.loads(tool("docker-compose", "config", "--format", "json", cwd=ROOT))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_dockerfile_passes_its_linter():
    # The dependencies' versions are in pyproject.toml.
    assert tool("hadolint", "--ignore", "DL3013", DEPLOY / "Dockerfile") == ""


def test_the_manifests_fit_kubernetes_schemas(tmp_path):
    (tmp_path / "all.yaml").write_text(tool("kustomize", "build", DEPLOY))
    assert tool("kubernetes-validate", "--strict", tmp_path / "all.yaml").count("passed for resource") == 3


def promtool_case(alert, metric, labels, values, should_fire):
    """Returns a promtool test of whether an alert is firing after 50 minutes of one series."""
    series = [
        {"series": f'streamsample_{metric}{{pipeline="p",{labels}}}', "values": values.strip()},
        {"series": 'streamsample_redis_limit_bytes{pipeline="p"}', "values": "100x60"},
    ]
    check = {
        "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)',
        "eval_time": "50m",
        "exp_samples": [{"labels": "{}", "value": int(should_fire)}],
    }
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_alert_fires_on_its_trouble_and_not_without(tmp_path):
    troubles = {  # by alert: the metric, its labels, its values in trouble, and its values in health
        "StreamsampleGone": ("worker_ready", "", "1 1 stale", "1x60"),
        "StreamsampleNotReady": ("worker_ready", "", "0x60", "1x60"),
        "StreamsampleFallingBehind": ("lag_records", "", "0+50000x60", "9000000-50000x60"),
        "StreamsampleDeadLetters": ("records", 'outcome="dead"', "0+1x60", "5x60"),
        "StreamsampleRedisFilling": ("redis_used_bytes", "", "90x60", "50x60"),
        "StreamsampleOutputStuck": ("outbox_batches", "", "500x60", "500 0 " * 30),
        "StreamsampleAdvice": ("warning", 'kind="silent"', "1x60", "1x5"),
    }
    tests = []
    for alert in (rule["alert"] for rule in ALERTS):
        metric, labels, troubled_values, healthy_values = troubles[alert]
        assert metric in METRICS
        tests.append(promtool_case(alert, metric, labels, troubled_values, should_fire=True))
        tests.append(promtool_case(alert, metric, labels, healthy_values, should_fire=False))
    (tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": tests}))
    assert "SUCCESS" in tool("promtool", "test", "rules", tmp_path / "tests.yml")


def test_alerts_and_metrics_are_documented():
    page = (ROOT / "docs/guides/monitor-a-pipeline.md").read_text()
    assert set(re.findall(r"`(Streamsample\w+)`", page)) == {rule["alert"] for rule in ALERTS}
    assert [name for name in METRICS if f"`{name}`" not in page] == []


def test_the_compose_files_commands_work_on_local_servers(topics, redis_url):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    port = free_port()
    addresses = {
        "STREAMSAMPLE_KAFKA__BOOTSTRAP": topics.bootstrap,
        "STREAMSAMPLE_REDIS__URL": redis_url,
        "STREAMSAMPLE_MONITORING__LISTEN": f"127.0.0.1:{port}",
    }
    options = {"cwd": DEPLOY, "env": os.environ | addresses}

    def command(service):
        return [BIN / services[service]["entrypoint"][0], *services[service]["command"]]

    def is_working():
        task = json.loads(tool("streamsample", "status", "--json", **options))["tasks"]["click"]
        return task["queue"]["open"] and {"observed", "defaulted"} <= task["join"]["events"].keys()

    subprocess.run(command("topics"), check=True, **options)
    with ExitStack() as stack:
        for service in ("traffic", "workers"):
            process = stack.enter_context(subprocess.Popen(command(service), **options))
            stack.callback(process.terminate)
        wait_for(is_working)
        pod = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())["spec"]["template"]["spec"]
        for probe in ("livenessProbe", "readinessProbe"):
            path = pod["containers"][0][probe]["httpGet"]["path"]
            for worker_port in (port, port + 1):
                response = urllib3.request("GET", f"http://127.0.0.1:{worker_port}{path}", retries=False, timeout=20)
                assert response.status == 200
    assert process.returncode == 0
    assert not (DEPLOY / ".streamsample").exists()  # the container's file system is read-only
