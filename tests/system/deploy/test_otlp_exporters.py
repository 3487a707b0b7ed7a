"""How a router and a Python worker reach a collector over TLS, and how the collector tells processes apart."""

from pathlib import Path

import pytest

from harness.certificates import LOOPBACK, Authority
from harness.otlp import PROTOCOLS, Collector, attributes
from harness.router import Router
from harness.waiting import PATIENCE, until
from harness.workers import start_python_worker
from tls_proxy import TlsProxy

SKILLS = Path(__file__).with_name("observed_skills.py")
ALPN = {"grpc": "h2", "http/protobuf": "http/1.1"}
ROUTER_SPANS = ("skillway-router", "traces")
ROUTER_METRICS = ("skillway-router", "metrics")
WORKER_SPANS = ("skillway-python", "traces")
EVERYTHING = {ROUTER_SPANS, ROUTER_METRICS, WORKER_SPANS}

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


@pytest.fixture
def other_ca(tmp_path):
    return Authority(tmp_path, "other-ca")


def start_tls_collector(processes, protocol, identity, client_ca=None):
    """Its `env` leads a process to its `proxy`."""
    collector = processes.enter_context(Collector(protocol))
    collector.proxy = processes.enter_context(TlsProxy(collector.url, ALPN[protocol], identity, client_ca))
    collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.proxy.url
    return collector


def client_variables(identity):
    return {
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(identity.cert),
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": str(identity.key),
    }


def call_and_drain(processes, env):
    """One call through a new router to a new Python worker. Both have tried to export it once this returns."""
    worker = start_python_worker(processes, SKILLS, env=env)
    router = Router(processes, workers=[worker], env=env)
    router.wait_until_callable("t.backup")
    both = [router.process, worker]
    # Together, since each takes seconds to give up on a collector.
    for process in both:
        process.terminate()
    assert [process.wait(PATIENCE) for process in both] == [0, 0]
    return both


def instance_ids(collector):
    """The ids that have been received, by service and signal."""
    resources = {
        "traces": [spans.resource for export in collector.trace_exports() for spans in export.resource_spans],
        "metrics": [metrics.resource for export in collector.metric_exports() for metrics in export.resource_metrics],
    }
    ids = {}
    for signal, received in resources.items():
        for resource in map(attributes, received):
            ids.setdefault((resource["service.name"], signal), set()).add(resource.get("service.instance.id"))
    return ids


@each_protocol
def test_a_collector_is_trusted_by_the_given_authority(processes, protocol, ca):
    collector = start_tls_collector(processes, protocol, ca.issue("collector", LOOPBACK))
    call_and_drain(processes, collector.env | {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(ca.file)})
    assert instance_ids(collector).keys() == EVERYTHING


@each_protocol
def test_mutual_tls_works_with_the_systems_authorities(processes, protocol, ca):
    collector = start_tls_collector(processes, protocol, ca.issue("collector", LOOPBACK), client_ca=ca)
    call_and_drain(processes, collector.env | {"SSL_CERT_FILE": str(ca.file)} | client_variables(ca.issue("client")))
    assert instance_ids(collector).keys() == EVERYTHING


@each_protocol
def test_each_variable_of_a_signal_overrides_the_general_one_by_itself(processes, protocol, ca, other_ca):
    collector = start_tls_collector(processes, protocol, ca.issue("collector", LOOPBACK), client_ca=ca)
    client = ca.issue("client")
    # Of the general variables, only the key is right.
    variables = {
        "OTEL_EXPORTER_OTLP_CERTIFICATE": str(other_ca.file),
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(other_ca.issue("stranger").cert),
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": str(client.key),
    }
    for signal in ("TRACES", "METRICS"):
        variables[f"OTEL_EXPORTER_OTLP_{signal}_CERTIFICATE"] = str(ca.file)
        variables[f"OTEL_EXPORTER_OTLP_{signal}_CLIENT_CERTIFICATE"] = str(client.cert)
    call_and_drain(processes, collector.env | variables)
    assert instance_ids(collector).keys() == EVERYTHING


@each_protocol
def test_a_collector_with_an_untrusted_certificate_gets_nothing(processes, protocol, ca, other_ca):
    collector = start_tls_collector(processes, protocol, other_ca.issue("collector", LOOPBACK))
    variables = {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(ca.file), "SSL_CERT_FILE": str(other_ca.file)}
    call_and_drain(processes, collector.env | variables)
    until(lambda: len(collector.proxy.failed_handshakes) >= len(EVERYTHING), "each exporter to refuse the certificate")
    assert collector.requests == []


@pytest.mark.parametrize("setting", ["CERTIFICATE", "TRACES_CLIENT_KEY"])
def test_a_file_that_cannot_be_read_is_named_and_calls_are_still_served(processes, tmp_path, ca, setting):
    collector = start_tls_collector(processes, "http/protobuf", ca.issue("collector", LOOPBACK))
    variable = f"OTEL_EXPORTER_OTLP_{setting}"
    missing = str(tmp_path / "missing.pem")
    variables = client_variables(ca.issue("client")) | {variable: missing}
    for process in call_and_drain(processes, collector.env | variables):
        said = process.log.read_text()
        assert f"not exported: {variable} names" in said
        # A key's variable may hold the key itself.
        assert (str(missing) in said) == (setting == "CERTIFICATE")


def test_a_client_certificate_without_its_key_is_reported_and_calls_are_still_served(processes, ca):
    collector = start_tls_collector(processes, "grpc", ca.issue("collector", LOOPBACK))
    variables = {"OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": str(ca.issue("client").cert)}
    for process in call_and_drain(processes, collector.env | variables):
        assert "OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together" in process.log.read_text()


def test_each_process_has_an_instance_id_of_its_own(processes):
    collector = processes.enter_context(Collector())
    for _ in range(2):
        call_and_drain(processes, collector.env)
    ids = instance_ids(collector)
    assert ids[ROUTER_METRICS] == ids[ROUTER_SPANS]
    every_id = ids[ROUTER_SPANS] | ids[WORKER_SPANS]
    assert all(every_id) and len(every_id) == 4


def test_a_given_instance_id_is_kept(processes):
    collector = processes.enter_context(Collector())
    call_and_drain(processes, collector.env | {"OTEL_RESOURCE_ATTRIBUTES": "region=eu,service.instance.id=pod-7"})
    assert instance_ids(collector) == {source: {"pod-7"} for source in EVERYTHING}
