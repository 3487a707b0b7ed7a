"""Neither a client's secret nor its tokens leave the worker, even where the vendor repeats them."""

import base64
from urllib.parse import quote

from apis_support import CLIENT_SECRET, ONE_ATTEMPT, Vendor, path_of, write_contracts
from harness.contracts import contract
from harness.etcd import Etcd
from harness.paths import skillway_binary
from harness.router import Router
from harness.servers import Response
from harness.waiting import until

ECHO_STATUSES = {"/result": 200, "/refusal": 403, "/fault": 500, "/wrong_shape": 200}


def echo_headers(request):
    return Response({"got": request.headers["authorization"]}, status=ECHO_STATUSES[path_of(request)])


def echo_credentials(request):
    said = f"{CLIENT_SECRET} {request.headers.get('authorization')} {request.body.decode()}"
    return Response({"error": said, "error_description": said}, status=401)


def test_no_secret_or_token_reaches_a_reply_a_log_or_the_registry(processes):
    vendor = processes.enter_context(Vendor(echo_headers))
    refusing = processes.enter_context(Vendor())
    refusing.token_endpoint = echo_credentials
    sources = {
        "result": vendor.endpoint("/result"),
        "refusal": vendor.endpoint("/refusal"),
        "fault": vendor.endpoint("/fault"),
        "wrong_shape": vendor.endpoint("/wrong_shape"),
        "no_token": refusing.endpoint(),
    }
    # With a second source, a failure also becomes the skill's health.
    contracts = {
        name: contract(f"shop.{name}", endpoints=[source, source], **ONE_ATTEMPT) for name, source in sources.items()
    }
    contracts["wrong_shape"]["output_schema"] = {"properties": {"got": {"type": "integer"}}}
    folder = write_contracts(processes.folder / "skills", contracts.values())
    etcd = Etcd(processes)
    worker = processes.start(
        "worker",
        *(skillway_binary(), "worker", folder, "--listen", "127.0.0.1:0", *etcd.flags),
        env={"CLIENT_SECRET": CLIENT_SECRET, "RUST_LOG": "debug"},
    )
    router = Router(processes, *etcd.flags, log_calls=True)
    until(lambda: router.serves(*(f"shop.{name}" for name in sources)), "the skills to be served")

    replies = {name: router.post_call(f"shop.{name}").text for name in sources}
    until(lambda: len(router.logged_calls()) == len(sources), "the calls to be logged")

    assert "Bearer [hidden]" in replies["result"]
    assert "Bearer [hidden]" in replies["refusal"]
    assert "token endpoint answered 401" in replies["no_token"]
    registry = "".join(etcd.value(key) for key in etcd.keys("/"))
    assert "${CLIENT_SECRET}" in registry
    places = {
        **replies,
        "registry": registry,
        "status": router.get("/v1/admin/status").text,
        "metrics": router.metrics(),
        "call log": router.call_log.read_text(),
        "router's log": router.process.log.read_text(),
        "worker's log": worker.log.read_text(),
    }
    escaped_secret = quote(CLIENT_SECRET, safe="")
    basic_authentication = base64.b64encode(f"shop:{escaped_secret}".encode()).decode()
    secrets = [CLIENT_SECRET, escaped_secret, basic_authentication, *vendor.issued]
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
