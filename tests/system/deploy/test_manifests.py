"""Each file under deploy/, checked by its own tool and against the binary."""

import fnmatch
import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from chart_values import LEAST, MOST
from deploy_support import (
    CHART,
    DEPLOY,
    SECRETS,
    alert_rules,
    assert_understood,
    compose_services,
    default_drain_s,
    flag_value,
    render,
)
from harness.paths import ROOT, skillway_binary
from harness.processes import run


def test_the_dockerfile_copies_what_is_there_and_builds_with_the_right_rust():
    text = (DEPLOY / "Dockerfile").read_text()
    ignored = [line.removeprefix("**/") for line in (ROOT / ".dockerignore").read_text().split()]
    sources = re.findall(r"^COPY ([^-\s]\S*) ", text, re.MULTILINE)
    assert sources
    for source in sources:
        assert (ROOT / source).exists()
        assert not any(fnmatch.filter(Path(source).parts, pattern) for pattern in ignored)
    rust = re.search(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    assert f"=rust:{rust}-" in text
    targets = {service["build"]["target"] for service in compose_services().values() if "build" in service}
    assert targets <= set(re.findall(r"^FROM .* AS (\w+)", text, re.MULTILINE))


def test_compose_uses_real_flags_and_waits_for_a_drain():
    for name, service in compose_services().items():
        if name.startswith("etcd"):
            flags = {f"--{key.removeprefix('ETCD_').lower().replace('_', '-')}" for key in service["environment"]}
            usage = run("etcd", "--help")
            assert {"--auto-compaction-retention"} <= flags <= set((usage.stdout + usage.stderr).split())
        elif name != "postgres":
            assert_understood(service["command"], service["environment"])
            assert int(service["stop_grace_period"].removesuffix("s")) > default_drain_s(service["command"][0])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))


def test_compose_keeps_postgres_on_a_volume_and_for_the_routers_alone():
    services = compose_services()
    postgres = services.pop("postgres")
    [volume] = postgres["volumes"]
    assert (volume["type"], volume["target"]) == ("volume", postgres["environment"]["PGDATA"])
    assert "ports" not in postgres
    for name, service in services.items():
        is_router = name.startswith("router")
        assert bool(service["networks"].keys() & postgres["networks"].keys()) == is_router, name
        assert (SECRETS["STORE_PASSWORD"] in service["environment"].values()) == is_router, name


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secrets(missing):
    command = ["docker-compose", "--env-file", "/dev/null", "-f", DEPLOY / "compose/compose.yaml", "config"]
    ran = run(*command, status=None, env={name: value for name, value in SECRETS.items() if name != missing})
    assert ran.returncode != 0 and missing in ran.stderr and "set it in .env" in ran.stderr


@pytest.mark.parametrize("values", [LEAST, MOST], ids=["least", "most"])
def test_the_chart_gives_every_deployment_probes_a_drain_and_a_budget(tmp_path, values):
    objects = render(tmp_path, values)
    deployments = {name: each["spec"] for (kind, name), each in objects.items() if kind == "Deployment"}
    groups = values.get("workers", {}).values()
    assert len(deployments) == 1 + len(groups) + sum("canary" in group for group in groups)
    for name, deployment in deployments.items():
        pod = deployment["template"]["spec"]
        [container] = pod["containers"]
        variables = {each["name"]: each.get("value", "") for each in container["env"]}
        assert_understood(container["args"], variables)

        assert deployment["selector"] == {"matchLabels": deployment["template"]["metadata"]["labels"]}
        assert objects["PodDisruptionBudget", name]["spec"]["selector"] == deployment["selector"]
        delay = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if "lifecycle" in container else 0
        assert pod["terminationGracePeriodSeconds"] > delay + int(variables["SKILLWAY_DRAIN_MS"]) / 1000
        assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0, "only a ready pod replaces another"

        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        address = flag_value(container["args"], "--listen" if name == "test-router" else "--health-listen")
        for probe, path in {"readinessProbe": "/readyz", "livenessProbe": "/healthz"}.items():
            request = container[probe]["httpGet"]
            assert request["path"] == path
            assert address == f"0.0.0.0:{ports[request['port']]}"
            assert (request["scheme"] == "HTTPS") == ("SKILLWAY_TLS_CERT" in variables)

        assert {each["name"] for each in container["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
        files = [word for word in [*container["args"], *variables.values()] if word.startswith("/etc/")]
        assert {str(Path(file).parent) for file in files} <= {each["mountPath"] for each in container["volumeMounts"]}
        assert ("envFrom" in container) == (name == "test-router"), "callers' keys are for routers only"
    assert (
        objects["Service", "test-router"]["spec"]["selector"] == deployments["test-router"]["selector"]["matchLabels"]
    )
    # The topology test runs this one.
    assert (
        objects["ConfigMap", "test-router"]["data"]["router.toml"]
        == (DEPLOY / "compose/config/router.toml").read_text()
    )


def test_a_group_of_workers_overrides_the_defaults(tmp_path):
    objects = render(tmp_path, MOST)
    for group, expected in {"files": (0, "files:1", "files"), "orders": (2, "skillway:0.1.0", "user")}.items():
        spec = objects["Deployment", f"test-worker-{group}"]["spec"]
        [container] = spec["template"]["spec"]["containers"]
        [user] = (each for each in container["env"] if each["name"] == "SKILLWAY_ETCD_USER")
        assert (spec["replicas"], container["image"], user["valueFrom"]["secretKeyRef"]["name"]) == expected


def store_variables(objects, deployment):
    """Where each of the store's variables comes from."""
    [container] = objects["Deployment", deployment]["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each["valueFrom"]["secretKeyRef"] for each in container["env"] if "STORE" in each["name"]}


def test_the_chart_gives_the_store_to_routers_only_and_from_secrets(tmp_path):
    objects = render(tmp_path, MOST)
    assert store_variables(objects, "test-router") == {
        "SKILLWAY_STORE": {"name": "store", "key": "url"},
        "SKILLWAY_PREVIOUS_STORE": {"name": "old-store", "key": "url"},
    }
    pod = objects["Deployment", "test-router"]["spec"]["template"]["spec"]
    [volume] = (each for each in pod["volumes"] if each.get("secret") == {"secretName": "store-ca"})
    [mount] = (each for each in pod["containers"][0]["volumeMounts"] if each["name"] == volume["name"])
    # Users copy this path into their URL.
    for instructions in (CHART / "values.yaml", ROOT / "docs/deploy.md"):
        assert f"sslrootcert={mount['mountPath']}/ca.crt" in instructions.read_text()
    assert "store" not in json.dumps(objects["Deployment", "test-worker-orders"]).lower()


@pytest.mark.parametrize(
    ("store", "variables"),
    [({}, set()), (None, set()), ({"previousUrlSecret": "old-store"}, {"SKILLWAY_PREVIOUS_STORE"})],
    ids=["defaults", "values of an older chart", "going back to etcd"],
)
def test_the_chart_needs_no_store(tmp_path, store, variables):
    objects = render(tmp_path, LEAST | {"store": store})
    assert store_variables(objects, "test-router").keys() == variables


@pytest.mark.parametrize("group", ["order_desk", "Orders", "orders-", "o" * 57])
def test_the_chart_refuses_a_group_whose_name_kubernetes_would_refuse(tmp_path, group):
    with pytest.raises(AssertionError, match="cannot name a Kubernetes object"):
        render(tmp_path, LEAST | {"workers": {group: {"folder": "/skills"}}})


def test_the_chart_asks_for_etcd(tmp_path):
    with pytest.raises(AssertionError, match="set etcd.urls"):
        run("helm", "template", "test", CHART, env={"HOME": str(tmp_path)})


@pytest.mark.parametrize("unit", ["skillway-router.service", "skillway-worker@.service"])
def test_systemd_accepts_the_unit(tmp_path, unit):
    # It checks that the program exists.
    text = (
        (DEPLOY / "systemd" / unit).read_text().replace("/usr/local/bin/skillway", shlex.quote(str(skillway_binary())))
    )
    (tmp_path / unit).write_text(text)
    # A misspelt setting is only a warning.
    assert "skillway" not in run("systemd-analyze", "verify", tmp_path / unit.replace("@", "@orders")).stderr

    settings = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    arguments = shlex.split(settings["ExecStart"])[1:]
    variables = re.findall(r"^#?(\w+)=", (DEPLOY / f"systemd/{arguments[0]}.env").read_text(), re.MULTILINE)
    assert_understood(arguments, variables)
    assert int(settings["TimeoutStopSec"]) > default_drain_s(arguments[0])


def test_promtool_accepts_the_rules_and_sees_each_fire():
    folder = DEPLOY / "prometheus"
    run("promtool", "check", "config", "--syntax-only", folder / "prometheus.yml")
    run("promtool", "check", "rules", "--lint-fatal", folder / "alerts.yml")
    run("promtool", "test", "rules", folder / "alerts_test.yml")
    tests = yaml.safe_load((folder / "alerts_test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in alert_rules()}
