"""A real Prometheus and an OTLP receiver, watching a router and a folder of Python skills."""

import re
from pathlib import Path

from deploy_support import DEPLOY, SECRETS, alert_rules
from harness.client import RouterClient
from harness.otlp import Collector, attributes
from harness.router import Router
from harness.waiting import until
from harness.workers import start_python_worker
from prometheus_server import Prometheus


def start_fleet(processes, env):
    """A router with the Compose file's callers, whose client is the agent, and a Python worker."""
    worker = start_python_worker(processes, Path(__file__).with_name("observed_skills.py"), env=env)
    config = ["--config", DEPLOY / "compose/config/router.toml"]
    router = Router(processes, *config, workers=[worker], log_calls=True, env=SECRETS | env, token=SECRETS["AGENT_KEY"])
    until(lambda: router.serves("t.broken", "t.backup", "t.slow"))
    return router, worker


def test_prometheus_scrapes_every_metric_that_the_alerts_read(processes):
    router, _ = start_fleet(processes, {})
    assert router.call("t.broken")["ok"]
    assert router.call("t.slow")["ok"]
    assert RouterClient(router.url).get("/metrics").status_code == 401
    assert router.get("/metrics").status_code == 403

    prometheus = Prometheus(processes, [router])
    selectors = {found for rule in alert_rules() for found in re.findall(r"skillway_\w+(?:\{.*?\})?", rule["expr"])}
    # No call has failed, so the selector of failures is tried without its labels.
    for selector in sorted(selectors):
        assert prometheus.query(re.sub(r"\{.*=~.*\}", "", selector)), selector
    assert prometheus.query('skillway_call_duration_seconds_count{skill="t.slow",version="1.0.0"} == 1')
    assert prometheus.query('histogram_quantile(0.5, skillway_call_duration_seconds_bucket{skill="t.slow"}) > 0.005')

    def rules():
        groups = prometheus.get("/rules")["groups"]
        return [rule for group in groups for rule in group["rules"]]

    until(lambda: [rule["health"] for rule in rules()] == ["ok"] * len(alert_rules()))


def services_and_spans(collector):
    for export in collector.trace_exports():
        for resource_spans in export.resource_spans:
            service = attributes(resource_spans.resource)["service.name"]
            for scope in resource_spans.scope_spans:
                for span in scope.spans:
                    yield service, span


def test_one_trace_spans_the_router_a_retry_a_fallback_and_a_python_worker(processes):
    collector = processes.enter_context(Collector())
    router, worker = start_fleet(processes, collector.env)
    trace = "ab" * 16
    parent = "cd" * 8
    reply = router.call("t.broken", headers={"traceparent": f"00-{trace}-{parent}-01"})
    assert reply["result"] == "from the backup"
    for process in (router.process, worker):
        assert process.stop() == 0
    spans = list(services_and_spans(collector))

    def outline(span_id, depth=0):
        children = [(service, span) for service, span in spans if span.parent_span_id == span_id]
        for service, span in sorted(children, key=lambda child: child[1].start_time_unix_nano):
            yield depth, service, span.name, "error.type" in attributes(span)
            yield from outline(span.span_id, depth + 1)

    tree = list(outline(bytes.fromhex(parent)))
    assert len(tree) == len(spans) and {span.trace_id.hex() for _, span in spans} == {trace}
    assert tree == [
        (0, "skillway-router", "execute_tool t.broken", False),
        (1, "skillway-router", "invoke t.broken", True),
        (2, "skillway-python", "execute_tool t.broken", True),
        (1, "skillway-router", "invoke t.broken", True),
        (2, "skillway-python", "execute_tool t.broken", True),
        (1, "skillway-router", "invoke t.backup", False),
        (2, "skillway-python", "execute_tool t.backup", False),
    ]
    call_ids = {attributes(span)["gen_ai.tool.call.id"] for _, span in spans if span.kind == span.SPAN_KIND_SERVER}
    assert call_ids == {reply["meta"]["call_id"]}
