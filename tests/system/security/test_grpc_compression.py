"""The gRPC door takes no compressed messages, and says so as the protocol asks."""

import gzip
import json

import grpc
import pytest

from harness.processes import run
from harness.router import Router
from harness.rpc import open_channel
from harness.waiting import PATIENCE
from harness.workers import start_lab_worker
from security_support import contract
from skillway._wire import message

# A client sends a message as it is unless compression makes it shorter.
PADDING = "a" * 2000
CALL = message("CallRequest")(skill="shop.look", arguments=json.dumps({"padding": PADDING}).encode())
REQUESTS = {
    "Call": CALL,
    "GetResult": message("GetResultRequest")(call_id=PADDING),
    "Cancel": message("CancelRequest")(call_id=PADDING),
}


@pytest.fixture(scope="module")
def router(module_processes):
    router = Router(module_processes, workers=[start_lab_worker(module_processes, [contract("shop.look")])])
    router.wait_until_callable("shop.look")
    return router


def post_call(router, folder, body, *, is_compressed, encoding):
    """The reply's header lines and its body. A gRPC client would hide the headers about compression."""
    request = folder / "request"
    reply = folder / "reply"
    request.write_bytes(bytes([is_compressed]) + len(body).to_bytes(4, "big") + body)
    command = ["curl", "--silent", "--http2-prior-knowledge", f"{router.url}/skillway.v1.SkillRouter/Call"]
    command += ["--data-binary", f"@{request}", "--output", reply, "--dump-header", "-"]
    command += ["--header", "content-type: application/grpc"]
    if encoding:
        command += ["--header", f"grpc-encoding: {encoding}"]
    return run(*command).stdout.splitlines(), reply.read_bytes()


@pytest.mark.parametrize("method", REQUESTS)
def test_a_client_that_compresses_gets_unimplemented(router, method):
    with open_channel(router.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        send = channel.unary_unary(f"/skillway.v1.SkillRouter/{method}")
        send(REQUESTS[method].SerializeToString(), compression=grpc.Compression.Gzip, timeout=PATIENCE)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize(("encoding", "status"), [("gzip", "12"), ("identity", "13"), (None, "13")])
def test_the_refusal_names_what_is_accepted_and_a_flag_with_no_encoding_is_internal(router, tmp_path, encoding, status):
    compressed = gzip.compress(CALL.SerializeToString())
    headers, _ = post_call(router, tmp_path, compressed, is_compressed=True, encoding=encoding)
    assert {f"grpc-status: {status}", "grpc-accept-encoding: identity"} <= set(headers)


def test_a_message_that_was_left_uncompressed_is_served_whatever_the_encoding(router, tmp_path):
    _, frame = post_call(router, tmp_path, CALL.SerializeToString(), is_compressed=False, encoding="gzip")
    assert json.loads(message("CallResponse").FromString(frame[5:]).result)["echo"] == {"padding": PADDING}
