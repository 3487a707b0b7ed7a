"""What Prometheus and an OTLP collector are given, and that callers' words are no part of it."""

import pytest

from harness.client import DOORS
from harness.otlp import PROTOCOLS, Collector, attributes
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_lab_worker
from operations_support import CappedRouter, contract, holding

CONTRACTS = [contract("any"), contract("typed", input_schema=holding({"type": "integer"}))]


def make_things_up(router, word):
    for door in DOORS:
        router.call(word, {}, door)
        router.call(f"t.{word}", {}, door)
        router.call("t.typed", {word: word}, door)
        router.call("t.any", {"order": "missing"}, door)
        router.call("t.any", {}, door, headers={"x-skill-version": f"1.0.0-{word}"})
        router.call("t.any", {}, door, headers={"x-skill-require": word})
        router.call(
            "t_any", {}, door, headers={name: word for name in ("x-session-id", "x-skill-intent", "idempotency-key")}
        )
    router.get(f"/{word}")


def test_callers_cannot_add_a_series_to_prometheus(processes):
    router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)])

    def series():
        return {line.rsplit(" ", 1)[0] for line in router.metrics().splitlines() if not line.startswith("#")}

    make_things_up(router, "invented")
    before = series()
    for number in range(5):
        make_things_up(router, f"invented{number}")
    assert series() == before
    assert not [name for name in before if "invented" in name or "order_not_found" in name]
    assert 'skillway_calls_total{skill="t.any",version="1.0.0",outcome="skill_error"} 18\n' in router.metrics()
    assert 'skillway_calls_total{skill="",version="",outcome="skill_not_found"} 36\n' in router.metrics()


@pytest.fixture(params=PROTOCOLS)
def collector(request):
    with Collector(request.param) as collector:
        yield collector
    assert {export.path for export in collector.requests} == {"/v1/metrics"}


def test_otlp_metrics_count_calls_by_skill_and_error_up_to_the_last(processes, collector):
    variables = collector.env | {
        "OTEL_TRACES_EXPORTER": "none",
        "OTEL_METRIC_EXPORT_INTERVAL": "200",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=east,region=eu",
    }
    router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)], env=variables)
    router.call("t.any")
    until(collector.metric_exports)
    for door in DOORS:
        router.call("t_any", {}, door)
        router.call("t.any", {"order": "missing"}, door)
        router.call("t.typed", {"value": "many"}, door)
        router.call(f"invented.{door}", {}, door)
    assert router.process.stop() == 0

    [last] = collector.metric_exports()[-1].resource_metrics
    [metric] = [metric for scope in last.scope_metrics for metric in scope.metrics]
    assert (metric.name, metric.unit) == ("gen_ai.client.operation.duration", "s")
    points = [(attributes(point), point.count) for point in metric.histogram.data_points]
    assert {(labels["gen_ai.tool.name"], labels.get("error.type")): count for labels, count in points} == {
        ("t.any", None): 4,
        ("t.any", "skill_error"): 3,
        ("t.typed", "invalid_parameters"): 3,
        ("", "skill_not_found"): 3,
    }
    assert {"service.name": "east", "region": "eu"}.items() <= attributes(last.resource).items()


def test_a_collector_that_refuses_everything_fails_no_call(processes):
    with WebServer(lambda _: Response(status=500)) as receiver:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)], env=variables)
        until(lambda: router.assert_serving() or len(receiver.requests) > 2)
        assert router.process.stop() == 0
