"""The deployment, build and namespace that the chart gives each pod, and a group's canary."""

import re

import pytest
import yaml

from deploy_support import flag_value, render
from harness.paths import ROOT

DIGEST = "sha256:3f2a9c41d07b" + "0" * 52


def values_with(**groups):
    workers = {name: {"folder": "/skills"} | group for name, group in groups.items()}
    return {"etcd": {"urls": ["http://etcd-1:2379"]}, "workers": workers}


def spec_of(objects, component):
    return objects["Deployment", f"test-{component}"]["spec"]


def container_of(objects, component):
    [container] = spec_of(objects, component)["template"]["spec"]["containers"]
    return container


def deployment_and_build(objects, component):
    arguments = container_of(objects, component)["args"]
    return flag_value(arguments, "--deployment"), flag_value(arguments, "--build")


def test_the_image_names_the_build_unless_its_tag_moves(tmp_path):
    expected = {
        "orders:1.4.0": "1.4.0",
        "orders:1.10": "1.10",
        "orders:0123456": "0123456",
        "orders:12e4567": "12e4567",
        "orders:true": "true",
        "orders:main-3f2a9c": "main-3f2a9c",
        "registry:5000/team/orders:7": "7",
        f"orders@{DIGEST}": "3f2a9c41d07b",
        f"registry:5000/orders@{DIGEST}": "3f2a9c41d07b",
        f"registry:5000/orders:1.4.0@{DIGEST}": "1.4.0+3f2a9c41d07b",
        f"orders:latest@{DIGEST}": "latest+3f2a9c41d07b",
        f"orders:{'v' * 128}@{DIGEST}": "v" * 115 + "+3f2a9c41d07b",
        "orders": None,
        "registry:5000/orders": None,
        "orders:latest": None,
        "orders:latest-slim": None,
        "orders:eu-latest": None,
        "registry:5000/orders:main": None,
    }
    images = {f"group{index}": image for index, image in enumerate(expected)}
    objects = render(tmp_path, values_with(**{group: {"image": image} for group, image in images.items()}))
    for group, image in images.items():
        assert deployment_and_build(objects, f"worker-{group}") == (group, expected[image]), image


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, ("orders", "0.1.0")),
        ({"deployment": "crm"}, ("crm", "0.1.0")),
        ({"deployment": False, "build": "7"}, (None, None)),
        ({"image": "orders:1", "build": "1.10"}, ("orders", "1.10")),
        ({"image": "orders:latest", "build": "3f2a9c"}, ("orders", "3f2a9c")),
        ({"image": "orders:1", "build": False}, ("orders", None)),
    ],
)
def test_a_group_can_choose_its_deployment_and_build(tmp_path, group, expected):
    assert deployment_and_build(render(tmp_path, values_with(orders=group)), "worker-orders") == expected


@pytest.mark.parametrize(
    ("mount", "build"), [("/skills/orders", None), ("/skills/", None), ("/skill", "0.1.0"), ("/notes", "0.1.0")]
)
def test_the_image_does_not_name_a_folder_that_comes_from_a_volume(tmp_path, mount, build):
    group = {
        "folder": "/skills/orders",
        "volumes": [{"name": "files", "configMap": {"name": "files"}}],
        "volumeMounts": [{"name": "files", "mountPath": mount}],
    }
    assert deployment_and_build(render(tmp_path, values_with(orders=group)), "worker-orders") == ("orders", build)


@pytest.mark.parametrize("number", ["0", "0123", "1.10", "20260102030405"])
def test_a_number_on_the_command_line_reaches_the_pod_as_it_was_typed(tmp_path, number):
    settings = f"workers.orders.build={number},workers.orders.deployment={number},fleetNamespace={number}"
    objects = render(tmp_path, values_with(orders={}), "--set", settings)
    assert deployment_and_build(objects, "worker-orders") == (number, number)
    for component in ("router", "worker-orders"):
        assert flag_value(container_of(objects, component)["args"], "--namespace") == number


def test_deployments_can_be_off_for_all_groups_but_one(tmp_path):
    values = values_with(orders={}, files={"deployment": True}) | {"workerDefaults": {"deployment": False}}
    objects = render(tmp_path, values)
    assert deployment_and_build(objects, "worker-orders") == (None, None)
    assert deployment_and_build(objects, "worker-files") == ("files", "0.1.0")


def test_the_values_of_an_older_chart_get_the_same_defaults(tmp_path):
    # Helm drops a key that is null, and `helm upgrade --reuse-values` leaves these out in the same way.
    absent = {"fleetNamespace": None, "workerDefaults": {"deployment": None, "build": None, "locked": None}}
    assert render(tmp_path, values_with(orders={}) | absent) == render(tmp_path, values_with(orders={}))


def test_the_pods_of_a_new_build_start_together(tmp_path):
    objects = render(tmp_path, values_with(orders={}, files={"deployment": False}))
    for component, surge in {"worker-orders": "100%", "worker-files": 1, "router": 1}.items():
        assert spec_of(objects, component)["strategy"]["rollingUpdate"]["maxSurge"] == surge


@pytest.mark.parametrize("namespace", [None, "staging"])
def test_every_pod_is_in_the_same_namespace(tmp_path, namespace):
    values = values_with(orders={"canary": {"image": "orders:2"}})
    if namespace:
        values["fleetNamespace"] = namespace
    objects = render(tmp_path, values)
    for component in ("router", "worker-orders", "canary-orders"):
        assert flag_value(container_of(objects, component)["args"], "--namespace") == namespace


def test_only_a_group_that_asks_for_it_is_locked(tmp_path):
    objects = render(tmp_path, values_with(orders={"locked": True}, files={}))
    assert "--locked" in container_of(objects, "worker-orders")["args"]
    assert "--locked" not in container_of(objects, "worker-files")["args"]


def test_a_canary_changes_no_other_object_and_matches_no_other_selector(tmp_path):
    lookalike = {"orders-canary": {}}
    before = render(tmp_path, values_with(orders={}, **lookalike))
    after = render(tmp_path, values_with(orders={"canary": {"image": "orders:2"}}, **lookalike))
    assert {key: after[key] for key in before} == before
    assert after.keys() - before.keys() == {
        ("Deployment", "test-canary-orders"),
        ("PodDisruptionBudget", "test-canary-orders"),
    }

    labels = spec_of(after, "canary-orders")["template"]["metadata"]["labels"]
    for component in ("router", "worker-orders", "worker-orders-canary"):
        selector = spec_of(after, component)["selector"]["matchLabels"]
        # Kubernetes refuses to change a selector, so any other would break the upgrade of every install.
        assert selector == {
            "app.kubernetes.io/name": "skillway",
            "app.kubernetes.io/instance": "test",
            "app.kubernetes.io/component": component,
        }
        assert not selector.items() <= labels.items()


def test_a_canary_has_its_groups_settings_apart_from_replicas_and_build(tmp_path):
    region = {"name": "REGION", "value": "eu"}
    group = {"deployment": "crm", "build": "old", "replicas": 5, "env": [region], "canary": {"image": "orders:2"}}
    objects = render(tmp_path, values_with(orders=group))
    assert deployment_and_build(objects, "canary-orders") == ("crm", "2")
    assert spec_of(objects, "canary-orders")["replicas"] == 1
    assert container_of(objects, "canary-orders")["image"] == "orders:2"
    assert region in container_of(objects, "canary-orders")["env"]


def test_a_canary_overrides_its_groups_settings(tmp_path):
    group = {"image": "orders:1", "canary": {"build": "next", "folder": "/next", "replicas": 0}}
    objects = render(tmp_path, values_with(orders=group))
    assert deployment_and_build(objects, "canary-orders") == ("orders", "next")
    assert spec_of(objects, "canary-orders")["replicas"] == 0
    assert container_of(objects, "canary-orders")["image"] == "orders:1"
    assert container_of(objects, "canary-orders")["args"][1] == "/next"


@pytest.mark.parametrize(
    "group",
    [
        {"image": "orders:stable", "canary": {"image": "orders:latest"}},
        {"image": "orders:blue", "build": False, "canary": {"image": "orders:green"}},
    ],
    ids=["moving tags", "build is false"],
)
def test_a_group_and_its_canary_can_both_use_their_folders_digests(tmp_path, group):
    objects = render(tmp_path, values_with(orders=group))
    for component in ("worker-orders", "canary-orders"):
        assert deployment_and_build(objects, component) == ("orders", None)


@pytest.mark.parametrize(
    ("group", "build"),
    [
        ({"image": "orders:2", "canary": {"image": "orders:2"}}, "2"),
        ({"image": "orders:2", "build": "next", "canary": {"build": "next"}}, "next"),
        ({"canary": {"build": "0.1.0"}}, "0.1.0"),
    ],
)
def test_a_group_can_move_to_its_canarys_image_while_the_canary_runs(tmp_path, group, build):
    objects = render(tmp_path, values_with(orders=group))
    for component in ("worker-orders", "canary-orders"):
        assert deployment_and_build(objects, component) == ("orders", build)


def test_a_canary_that_is_set_to_null_is_removed(tmp_path):
    values = values_with(orders={"canary": {"image": "orders:2"}})
    assert render(tmp_path, values, "--set", "workers.orders.canary=null") == render(tmp_path, values_with(orders={}))


def test_the_canary_in_the_manual_renders(tmp_path):
    section = (ROOT / "docs/deploy.md").read_text().partition("### A canary")[2]
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])
    objects = render(tmp_path, values_with() | example)
    assert deployment_and_build(objects, "worker-orders") == ("orders", "1.4.0")
    assert deployment_and_build(objects, "canary-orders") == ("orders", "1.5.0")


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"build": "a", "canary": {"image": "orders:2", "build": "a"}}, "workers.orders and its canary are both build"),
        ({"image": "orders:1", "canary": {"image": "other:1"}}, "workers.orders and its canary are both build"),
        ({"image": "orders:1", "canary": {"build": "1", "folder": "/next"}}, "and its canary are both build"),
        ({"canary": {"replicas": 1}}, "set workers.orders.canary.image"),
        ({"deployment": False, "canary": {"image": "orders:2"}}, "workers.orders.canary needs a deployment"),
        ({"build": 1.10}, "workers.orders.build must be a string"),
        ({"canary": {"build": 1234567}}, "workers.orders.canary.build must be a string"),
        ({"build": "feature/refunds"}, "workers.orders.build is .* but must be"),
        ({"build": "v" * 129}, "workers.orders.build is .* but must be"),
        ({"deployment": "-crm"}, "workers.orders.deployment is .* but must be"),
        ({"folder": ""}, "set workers.orders.folder"),
    ],
)
def test_the_chart_says_what_is_wrong_with_a_group(tmp_path, group, message):
    with pytest.raises(AssertionError, match=message):
        render(tmp_path, values_with(orders=group))


def test_the_chart_says_what_is_wrong_with_a_namespace(tmp_path):
    with pytest.raises(AssertionError, match="fleetNamespace is .* but must be"):
        render(tmp_path, values_with() | {"fleetNamespace": "eu/staging"})
