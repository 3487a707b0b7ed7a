"""The chart on a real API server and its controllers, under the restricted Pod Security level."""

import json
import os
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
import yaml

from chart_values import LEAST, MOST
from control_plane import ControlPlane
from deploy_support import CHART, render
from harness.waiting import GaveUp, until

ORDERS = LEAST | {"workers": {"orders": {"folder": "/usr/share/skillway/orders"}}}

# It only makes the kind known, and accepts any spec. SKILLWAY_PODMONITOR_CRD names a file with the real one.
PLACEHOLDER_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podmonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PodMonitor", "plural": "podmonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}

_namespace_numbers = count()


@pytest.fixture(scope="module")
def cluster(module_processes):
    cluster = ControlPlane(module_processes)
    file = os.environ.get("SKILLWAY_PODMONITOR_CRD")
    crd = yaml.safe_load(Path(file).read_text()) if file else PLACEHOLDER_CRD
    cluster.apply("default", [crd])
    until(lambda: cluster.kubectl("get", "podmonitors", status=None).returncode == 0, "the CRD", pause=0.2)
    return cluster


@pytest.fixture
def namespace(cluster):
    name = f"test-{next(_namespace_numbers)}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.apply(name, [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}])
    until(lambda: cluster.get(name, "serviceaccounts"), "the default service account", pause=0.2)
    return name


def pods_by_component(cluster, namespace):
    return Counter(pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in cluster.get(namespace, "pods"))


def refusals_of_pods(cluster, namespace):
    return [event["message"] for event in cluster.get(namespace, "events") if event["reason"] == "FailedCreate"]


def wait_for_pods(cluster, namespace, expected):
    try:
        until(lambda: pods_by_component(cluster, namespace) == expected, f"the pods {expected}", pause=0.2)
    except GaveUp as failure:
        pytest.fail(f"{failure}\n{pods_by_component(cluster, namespace)}\n{refusals_of_pods(cluster, namespace)}")


def install_or_upgrade(cluster, namespace, tmp_path, values):
    file = tmp_path / "values.json"
    file.write_text(json.dumps(values))
    cluster.helm("upgrade", "--install", "test", CHART, "--namespace", namespace, "-f", file)


@pytest.mark.parametrize(
    ("values", "pods"),
    [
        (LEAST, {"router": 2}),
        (MOST, {"router": 3, "worker-orders": 2, "canary-files": 1, "worker-search": 2, "canary-search": 1}),
    ],
    ids=["least", "most"],
)
def test_every_object_is_accepted_and_every_pod_admitted(cluster, namespace, tmp_path, values, pods):
    cluster.apply(namespace, render(tmp_path, values).values())
    wait_for_pods(cluster, namespace, pods)


def test_a_misspelt_field_is_refused(cluster, namespace, tmp_path):
    objects = render(tmp_path, LEAST | {"router": {"env": [{"name": "REGION", "valeu": "eu"}]}})
    assert "valeu" in cluster.apply(namespace, objects.values(), status=1).stderr


def test_a_pod_that_breaks_the_restricted_level_is_refused(cluster, namespace, tmp_path):
    objects = render(tmp_path, LEAST | {"router": {"volumes": [{"name": "host", "hostPath": {"path": "/srv"}}]}})
    # A Deployment gets only a warning. It is its pods that are refused.
    assert "would violate PodSecurity" in cluster.apply(namespace, objects.values(), status=1).stderr
    refusals = until(lambda: refusals_of_pods(cluster, namespace), "a pod to be refused", pause=0.2)
    assert 'violates PodSecurity "restricted:latest": restricted volume types' in refusals[0]
    assert not cluster.get(namespace, "pods")


def test_an_upgrade_keeps_the_size_that_an_autoscaler_chose(cluster, namespace, tmp_path):
    install_or_upgrade(cluster, namespace, tmp_path, ORDERS)
    wait_for_pods(cluster, namespace, {"router": 2, "worker-orders": 2})

    autoscaled = ORDERS | {"router": {"autoscaling": {"enabled": True, "minReplicas": 4}}}
    install_or_upgrade(cluster, namespace, tmp_path, autoscaled)
    wait_for_pods(cluster, namespace, {"router": 4, "worker-orders": 2})

    # With no metrics, the autoscaler acts only on a size outside its bounds, so it would not repair a reset to 2.
    autoscaled["router"]["autoscaling"]["minReplicas"] = 1
    install_or_upgrade(cluster, namespace, tmp_path, autoscaled)
    sizes = {each["metadata"]["name"]: each["spec"]["replicas"] for each in cluster.get(namespace, "deployments")}
    assert sizes == {"test-router": 4, "test-worker-orders": 2}
