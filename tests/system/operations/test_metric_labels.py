"""What Prometheus and an OTLP collector are given, and that callers' words are no part of it."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as otlp
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as otlp_grpc
from operations_receiver import Receiver
from operations_support import DOORS, Router, contract, holding, lab_worker
from rig import get, until

CONTRACTS = [contract("any"), contract("typed", input_schema=holding({"type": "integer"}))]


def make_things_up(router, word):
    for door in DOORS:
        router.call(word, {}, door)
        router.call(f"t.{word}", {}, door)
        router.call("t.typed", {word: word}, door)
        router.call("t.any", {"order": "missing"}, door)
        router.call("t.any", {}, door, {"x-skill-version": f"1.0.0-{word}"})
        router.call("t.any", {}, door, {"x-skill-require": word})
        router.call("t_any", {}, door, {name: word for name in ("x-session-id", "x-skill-intent", "idempotency-key")})
    get(f"{router.url}/{word}")


def test_callers_cannot_add_a_series_to_prometheus(start):
    router = Router(start, [lab_worker(start, CONTRACTS)])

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


@pytest.fixture(params=["http/protobuf", "grpc"])
def collector(request):
    """The variables that lead to it, and a function for the exports that it has had."""
    variables = {"OTEL_EXPORTER_OTLP_PROTOCOL": request.param, "OTEL_TRACES_EXPORTER": "none"}
    if request.param != "grpc":
        with Receiver() as receiver:
            yield (
                variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url},
                lambda: [otlp.ExportMetricsServiceRequest.FromString(post.body) for post in receiver.posts],
            )
        assert {post.path for post in receiver.posts} == {"/v1/metrics"}
        return
    exports = []

    class Service(otlp_grpc.MetricsServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return otlp.ExportMetricsServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_MetricsServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}, lambda: exports
    server.stop(0).wait()


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def test_otlp_metrics_count_calls_by_skill_and_error_up_to_the_last(start, collector):
    variables, exports = collector
    variables |= {"OTEL_METRIC_EXPORT_INTERVAL": "200", "OTEL_RESOURCE_ATTRIBUTES": "service.name=east,region=eu"}
    router = Router(start, [lab_worker(start, CONTRACTS)], **variables)
    router.call("t.any")
    until(exports)
    for door in DOORS:
        router.call("t_any", {}, door)
        router.call("t.any", {"order": "missing"}, door)
        router.call("t.typed", {"value": "many"}, door)
        router.call(f"invented.{door}", {}, door)
    router.process.terminate()
    assert router.process.wait(45) == 0

    [last] = exports()[-1].resource_metrics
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


def test_a_collector_that_refuses_everything_fails_no_call(start):
    with Receiver(*[500] * 1000) as receiver:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        router = Router(start, [lab_worker(start, CONTRACTS)], **variables)
        until(lambda: router.assert_serving() or len(receiver.posts) > 2)
        router.process.terminate()
        assert router.process.wait(45) == 0
