"""A real Prometheus and an OTLP receiver, watching a router and a folder of Python skills."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml
from deploy_support import DEPLOY, SECRETS, alert_rules
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from rig import SKILLWAY, free_port, get, until

from skillway import Client


def fleet(start, tmp_path, **variables):
    """A router with the Compose file's callers, and a Python worker."""
    skills = Path(__file__).with_name("observed_skills.py")
    worker = start("worker", "python3", "-B", "-m", "skillway", skills, **variables)
    flags = ["--listen", "127.0.0.1:0", "--config", DEPLOY / "compose/config/router.toml", "--worker", worker.address()]
    router = start("router", SKILLWAY, "router", *flags, "--call-log", tmp_path / "calls.jsonl", **SECRETS, **variables)
    with Client(router.address(), token=SECRETS["AGENT_KEY"]) as client:
        until(lambda: sum(version["instances"] for skill in client.skills() for version in skill["versions"]) == 3)
    return router, worker


def test_prometheus_scrapes_every_metric_that_the_alerts_read(start, tmp_path):
    router = fleet(start, tmp_path)[0].address()
    with Client(router, token=SECRETS["AGENT_KEY"]) as client:
        client.call("t.broken")
        client.call("t.slow")
    assert get(f"http://{router}/metrics").status_code == 401
    assert get(f"http://{router}/metrics", SECRETS["AGENT_KEY"]).status_code == 403

    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [router]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "metrics.key").write_text(SECRETS["METRICS_KEY"])
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    start("prometheus", "prometheus", *flags, f"--web.listen-address={address}")

    def query(expression):
        answer = get(f"http://{address}/api/v1/query", query=expression)
        return answer.is_success and answer.json()["data"]["result"]

    until(lambda: query('up{job="skillway"} == 1'))
    selectors = {found for rule in alert_rules() for found in re.findall(r"skillway_\w+(?:\{.*?\})?", rule["expr"])}
    # No call has failed, so the selector of failures is tried without its labels.
    for selector in sorted(selectors):
        assert query(re.sub(r"\{.*=~.*\}", "", selector)), selector
    assert query('skillway_call_duration_seconds_count{skill="t.slow",version="1.0.0"} == 1')
    assert query('histogram_quantile(0.5, skillway_call_duration_seconds_bucket{skill="t.slow"}) > 0.005')

    def rules():
        return [
            rule for group in get(f"http://{address}/api/v1/rules").json()["data"]["groups"] for rule in group["rules"]
        ]

    until(lambda: [rule["health"] for rule in rules()] == ["ok"] * len(alert_rules()))


@pytest.fixture
def collector():
    """An OTLP receiver's URL, and the service and span of everything that it has been sent."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                    service = attributes(each.resource)["service.name"]
                    spans.extend((service, span) for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def test_one_trace_spans_the_router_a_retry_a_fallback_and_a_python_worker(start, tmp_path, collector):
    url, spans = collector
    router, worker = fleet(
        start, tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf"
    )
    trace, parent = "ab" * 16, "cd" * 8
    headers = {"authorization": f"Bearer {SECRETS['AGENT_KEY']}", "traceparent": f"00-{trace}-{parent}-01"}
    reply = httpx.post(f"http://{router.address()}/v1/skills/t.broken/call", json={}, headers=headers, trust_env=False)
    assert reply.json()["result"] == "from the backup"
    for process in (router, worker):
        process.terminate()
        assert process.wait(45) == 0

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
    assert call_ids == {reply.json()["meta"]["call_id"]}
