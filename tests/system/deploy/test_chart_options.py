"""What the chart's autoscalers and PodMonitor say, and that the optional objects are off by default."""

import re

import pytest

from chart_values import LEAST, MOST, QUEUE_METRIC
from deploy_support import alert_rules, render

ORDERS = {"orders": {"folder": "/skills", "image": "orders:1", "canary": {"image": "orders:2"}}}
# `helm upgrade --reuse-values` brings no defaults for keys that the last chart lacked.
OLDER_CHART = {
    "podMonitor": None,
    "networkPolicy": None,
    "router": {"autoscaling": None, "egress": None},
    "workerDefaults": {"autoscaling": None, "egress": None},
}


def specs_of(objects, wanted_kind):
    return {name: each["spec"] for (kind, name), each in objects.items() if kind == wanted_kind}


def autoscalers_of(tmp_path, values):
    return specs_of(render(tmp_path, LEAST | values), "HorizontalPodAutoscaler")


@pytest.mark.parametrize("values", [{}, OLDER_CHART], ids=["defaults", "values of an older chart"])
def test_the_options_are_off_by_default(tmp_path, values):
    objects = render(tmp_path, LEAST | {"workers": ORDERS} | values)
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    assert all("replicas" in spec for spec in specs_of(objects, "Deployment").values())


def test_a_deployment_has_either_replicas_or_an_autoscaler(tmp_path):
    objects = render(tmp_path, MOST)
    targets = {spec["scaleTargetRef"]["name"] for spec in specs_of(objects, "HorizontalPodAutoscaler").values()}
    assert targets == {"test-router", "test-worker-search"}
    assert {name for name, spec in specs_of(objects, "Deployment").items() if "replicas" not in spec} == targets


def test_a_group_overrides_single_keys_of_autoscaling(tmp_path):
    workers = {
        "large": {"folder": "/skills", "autoscaling": {"maxReplicas": 50}},
        "never": {"folder": "/skills", "autoscaling": {"enabled": False}},
        "plain": {"folder": "/skills"},
    }
    autoscalers = autoscalers_of(tmp_path, {"workerDefaults": {"autoscaling": {"enabled": True}}, "workers": workers})
    bounds = {name: (spec["minReplicas"], spec["maxReplicas"]) for name, spec in autoscalers.items()}
    assert bounds == {"test-worker-large": (2, 50), "test-worker-plain": (2, 10)}


def test_a_canary_that_asks_for_an_autoscaler_gets_the_numbers_of_its_group(tmp_path):
    group = {
        "folder": "/skills",
        "autoscaling": {"enabled": True, "minReplicas": 5, "maxReplicas": 50},
        "canary": {"image": "orders:2", "autoscaling": {"enabled": True, "minReplicas": 1}},
    }
    autoscalers = autoscalers_of(tmp_path, {"workers": {"orders": group}})
    bounds = {name: (spec["minReplicas"], spec["maxReplicas"]) for name, spec in autoscalers.items()}
    assert bounds == {"test-worker-orders": (5, 50), "test-canary-orders": (1, 50)}


def test_other_metrics_can_replace_cpu_but_one_is_needed(tmp_path):
    autoscaling = {"enabled": True, "targetCPUUtilizationPercentage": 0}
    autoscalers = autoscalers_of(tmp_path, {"router": {"autoscaling": autoscaling | {"metrics": [QUEUE_METRIC]}}})
    assert autoscalers["test-router"]["metrics"] == [QUEUE_METRIC]
    with pytest.raises(AssertionError, match="or autoscaling.metrics for router"):
        autoscalers_of(tmp_path, {"router": {"autoscaling": autoscaling}})


def test_the_pod_monitor_scrapes_routers_as_the_metrics_caller_under_the_job_of_the_alerts(tmp_path):
    objects = render(tmp_path, LEAST | {"podMonitor": {"enabled": True}})
    monitor = objects["PodMonitor", "test-router"]["spec"]
    pod = objects["Deployment", "test-router"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    [endpoint] = monitor["podMetricsEndpoints"]

    assert monitor["selector"] == {"matchLabels": pod["metadata"]["labels"]}
    assert endpoint["port"] in [port["name"] for port in container["ports"]]
    assert "scheme" not in endpoint

    jobs = {job for rule in alert_rules() for job in re.findall(r'\bjob="(.*?)"', rule["expr"])}
    assert jobs == {pod["metadata"]["labels"][monitor["jobLabel"]]}

    credentials = endpoint["authorization"]["credentials"]
    assert container["envFrom"] == [{"secretRef": {"name": credentials["name"]}}]
    callers = objects["ConfigMap", "test-router"]["data"]["router.toml"].split("[[callers]]")
    [caller] = (each for each in callers if f'key_env = "{credentials["key"]}"' in each)
    assert 'scopes = ["metrics"]' in caller


@pytest.mark.parametrize(
    ("stated", "server_name"),
    [({}, "test-router.tools.svc"), ({"serverName": "skills.example.com"}, "skills.example.com")],
)
def test_the_pod_monitor_follows_the_routers_to_tls(tmp_path, stated, server_name):
    values = MOST | {"podMonitor": MOST["podMonitor"] | {"tlsConfig": MOST["podMonitor"]["tlsConfig"] | stated}}
    monitor = render(tmp_path, values, "--namespace", "tools")["PodMonitor", "test-router"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["scheme"] == "https"
    assert endpoint["tlsConfig"] == MOST["podMonitor"]["tlsConfig"] | {"serverName": server_name}
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
