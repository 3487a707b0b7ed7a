"""Who can reach whom under the chart's network policies.

No network plugin runs here, so `Network` reads the policies by Kubernetes's rules.
"""

from dataclasses import dataclass

import pytest

from chart_values import LEAST, MOST
from deploy_support import flag_value, render

OWN_NAMESPACE = "default"


@dataclass
class Pod:
    labels: dict
    namespace: str = OWN_NAMESPACE


AGENT = Pod({"app": "agent"})
STRANGER = Pod({"app": "stranger"})
ETCD = Pod({"app": "etcd"})
POSTGRES = Pod({"app": "postgres"})
INDEX = Pod({"app": "index"})
OTHER_ROUTER = Pod({"app.kubernetes.io/instance": "other", "app.kubernetes.io/component": "router"})
PROMETHEUS = Pod({"app": "prometheus"}, "monitoring")
DNS = Pod({"k8s-app": "kube-dns"}, "kube-system")


def selects(selector, labels):
    assert selector.keys() <= {"matchLabels"}, "this reader knows no other selector"
    return selector.get("matchLabels", {}).items() <= labels.items()


def is_peer(peer, pod):
    assert peer.keys() <= {"namespaceSelector", "podSelector"}, "this reader knows no other peer"
    if "namespaceSelector" in peer:
        in_namespace = selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": pod.namespace})
    else:
        in_namespace = pod.namespace == OWN_NAMESPACE
    return in_namespace and selects(peer.get("podSelector", {}), pod.labels)


def rule_allows(rule, other, port):
    peers = rule.get("from") or rule.get("to")
    has_peer = not peers or any(is_peer(peer, other) for peer in peers)
    has_port = not rule.get("ports") or port in rule["ports"]
    return has_peer and has_port


class Network:
    def __init__(self, objects):
        self._policies = [each["spec"] for (kind, _), each in objects.items() if kind == "NetworkPolicy"]
        templates = {name: each["spec"]["template"] for (kind, name), each in objects.items() if kind == "Deployment"}
        self.workers = {name: Pod(template["metadata"]["labels"]) for name, template in templates.items()}
        self.router = self.workers.pop("test-router")
        self.router_port = self._listening_port(templates["test-router"])
        self.worker_port = self._listening_port(templates["test-worker-orders"])

    @staticmethod
    def _listening_port(template):
        [container] = template["spec"]["containers"]
        return int(flag_value(container["args"], "--listen").split(":")[1])

    def connects(self, source, target, number, protocol="TCP"):
        port = {"protocol": protocol, "port": number}
        return self._allows("Egress", source, target, port) and self._allows("Ingress", target, source, port)

    def _allows(self, direction, pod, other, port):
        policies = [
            policy
            for policy in self._policies
            if direction in policy["policyTypes"] and is_peer({"podSelector": policy["podSelector"]}, pod)
        ]
        rules = [rule for policy in policies for rule in policy.get(direction.lower(), [])]
        return not policies or any(rule_allows(rule, other, port) for rule in rules)


ONLY_ENABLED = LEAST | {"networkPolicy": {"enabled": True}, "workers": {"orders": {"folder": "/skills"}}}


@pytest.mark.parametrize("values", [ONLY_ENABLED, MOST], ids=["only enabled", "most"])
def test_the_fleet_has_the_connections_that_it_needs_and_only_routers_reach_workers(tmp_path, values):
    network = Network(render(tmp_path, values))
    workers = list(network.workers.values())
    for client in (AGENT, PROMETHEUS):
        assert network.connects(client, network.router, network.router_port)
    assert network.connects(network.router, POSTGRES, 5432)
    for pod in (network.router, *workers):
        assert network.connects(pod, ETCD, 2379)
        assert network.connects(pod, DNS, 53, "UDP")
        assert network.connects(pod, DNS, 53, "TCP")
    for worker in workers:
        assert network.connects(network.router, worker, network.worker_port)
        for other in (AGENT, PROMETHEUS, Pod(network.router.labels, "elsewhere"), *workers):
            assert not network.connects(other, worker, network.worker_port)


def test_routers_and_egress_are_open_until_the_values_list_peers(tmp_path):
    network = Network(render(tmp_path, ONLY_ENABLED))
    worker = network.workers["test-worker-orders"]
    assert network.connects(STRANGER, network.router, network.router_port)
    assert network.connects(worker, STRANGER, 443)
    assert not network.connects(OTHER_ROUTER, worker, network.worker_port)


def test_listed_peers_and_rules_apply_only_to_the_pods_that_they_are_for(tmp_path):
    network = Network(render(tmp_path, MOST))
    assert not network.connects(STRANGER, network.router, network.router_port)
    assert not network.connects(network.router, INDEX, 9200)
    for name, worker in network.workers.items():
        assert network.connects(OTHER_ROUTER, worker, network.worker_port)
        assert network.connects(worker, INDEX, 9200) == name.endswith("-search")
        assert not network.connects(worker, POSTGRES, 5432)


def test_egress_rules_that_would_cut_off_etcd_are_refused(tmp_path):
    with pytest.raises(AssertionError, match="set networkPolicy.egress"):
        render(tmp_path, MOST | {"networkPolicy": {"enabled": True}})
