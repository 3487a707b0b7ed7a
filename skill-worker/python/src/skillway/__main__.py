"""`python -m skillway FILE`: serves the file's skills as a worker."""

import argparse
import logging
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import _tracing
from ._host_channel import HostChannel, offered_socket
from ._lifespan import declared_lifespans
from ._loading import CannotLoad, load
from ._process import exit_at_once, limit_wait_for_threads, run_to_end
from ._upkeep import Upkeep
from ._worker import Server, Worker

_TLS_FLAGS = {
    "tls-cert": "serve TLS with this PEM certificate chain",
    "tls-key": "its private key",
    "tls-client-ca": "require a client certificate from one of these authorities",
}


def main() -> None:
    parser = _parser()
    flags = parser.parse_args()
    to_host = offered_socket()
    make_server = partial(HostChannel, to_host=to_host) if to_host else _over_grpc(parser, flags)
    try:
        skills = load(flags.file)
    except CannotLoad as error:
        # The host looks for a line that starts with these words, and the file may have left a line unfinished.
        print(f"\ncannot load: {error}", file=sys.stderr)
        exit_at_once(1)
    logging.basicConfig(format="%(message)s")
    only_describes = os.environ.get("SKILLWAY_ONLY_DESCRIBE") == "1"
    worker = Worker(skills, Upkeep(declared_lifespans), _tracing.from_environment(), only_describes)

    async def serve() -> None:
        await worker.serve(make_server(worker), flags.drain_ms / 1000)

    try:
        run_to_end(serve())
    except Exception:
        traceback.print_exc()
        exit_at_once(1)
    limit_wait_for_threads()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m skillway", description="Serves a file's skills as a worker.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--listen", metavar="ADDR", default=os.environ.get("SKILLWAY_LISTEN", "127.0.0.1:0"))
    parser.add_argument("--drain-ms", type=int, default=os.environ.get("SKILLWAY_DRAIN_MS", "30000"))
    is_open = os.environ.get("SKILLWAY_ALLOW_ANONYMOUS", "").lower() in ("1", "true", "yes", "on")
    parser.add_argument("--allow-anonymous", action="store_true", default=is_open, help="take calls from anyone")
    for flag, meaning in _TLS_FLAGS.items():
        variable = f"SKILLWAY_{flag.upper().replace('-', '_')}"
        parser.add_argument(
            f"--{flag}", type=Path, metavar="FILE", default=os.environ.get(variable) or None, help=meaning
        )
    return parser


def _over_grpc(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> Callable[[Worker], Server]:
    # Imported here, so that a host's child is spared grpcio's memory, threads and time to load.
    from ._grpc_server import GrpcServer
    from ._tls import Certificates

    token = os.environ.get("SKILLWAY_WORKER_TOKEN", "")
    is_local = flags.listen.rpartition(":")[0] in ("127.0.0.1", "localhost", "[::1]")
    if not (token or flags.tls_client_ca or flags.allow_anonymous or is_local):
        parser.error(
            "off loopback, set SKILLWAY_WORKER_TOKEN here and on the routers, "
            "or pass --tls-client-ca or --allow-anonymous"
        )
    certificates = None
    if flags.tls_cert or flags.tls_key or flags.tls_client_ca:
        if not (flags.tls_cert and flags.tls_key):
            parser.error("TLS needs both --tls-cert and --tls-key")
        try:
            certificates = Certificates(flags.tls_cert, flags.tls_key, flags.tls_client_ca)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    return partial(GrpcServer, listen=flags.listen, token=token, certificates=certificates)


if __name__ == "__main__":
    main()
