"""gRPC, to a router or a worker."""

from collections.abc import Mapping
from typing import Any

import grpc
from google.rpc.status_pb2 import Status

from skillway._wire import message

from .waiting import PATIENCE

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    # Otherwise channels to one address share a connection, and a new channel would not meet a new certificate.
    ("grpc.use_local_subchannel_pool", 1),
]
# A client that does not read a failure's details goes by these.
_STATUS_CODES = {
    "unauthenticated": grpc.StatusCode.UNAUTHENTICATED,
    "permission_denied": grpc.StatusCode.PERMISSION_DENIED,
    "invalid_parameters": grpc.StatusCode.INVALID_ARGUMENT,
    "rate_limited": grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def open_channel(address: str, credentials: grpc.ChannelCredentials | None = None) -> grpc.Channel:
    if credentials:
        return grpc.secure_channel(address, credentials, _CHANNEL_OPTIONS)
    return grpc.insecure_channel(address, _CHANNEL_OPTIONS)


def unary_call(
    address: str,
    path: str,
    request: bytes,
    *,
    headers: Mapping[str, str] | None = None,
    credentials: grpc.ChannelCredentials | None = None,
) -> bytes:
    """Sends one encoded message on a new connection. A failure is a `grpc.RpcError`."""
    metadata = list((headers or {}).items())
    with open_channel(address, credentials) as channel:
        return bytes(channel.unary_unary(path)(request, metadata=metadata, timeout=PATIENCE))


def grpc_failure(error: grpc.RpcError) -> dict[str, Any]:
    """A router's refusal, in the form that the HTTP door gives it."""
    details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin")
    assert details, f"the status carries no CallError: {error}"
    failure = message("CallError").FromString(Status.FromString(details).details[0].value)
    if failure.error in _STATUS_CODES:
        assert error.code() == _STATUS_CODES[failure.error], error
    return {"ok": False, "error": failure.error, "detail": failure.detail, "hint": failure.hint}
