"""`python -m skillway FILE`: serves the file's skills as a worker."""

import argparse
import asyncio
import importlib.util
import logging
import os
import sys
import traceback
from pathlib import Path

from . import _tracing
from ._served import Served
from ._skill import declared
from ._tls import Certificates
from ._worker import Worker

_TLS_FLAGS = {
    "tls-cert": "serve TLS with this PEM certificate chain",
    "tls-key": "its private key",
    "tls-client-ca": "require a client certificate from one of these authorities",
}


def _load(path: Path) -> list[Served]:
    # Last, so that a file named like a standard module does not replace it for everyone.
    sys.path.append(str(path.resolve().parent))
    is_taken = not path.stem.isidentifier() or path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = "skillway_file" if is_taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Skills in the files that it imports belong to those files' own workers.
    skills = [Served(each) for each in declared if each.function.__module__ == name]
    if not skills:
        raise ImportError("it defines no function with @skill")
    return skills


def _explain(path: Path, error: Exception) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(path.name)]
    place = f"line {lines[-1]}: " if lines else ""
    return f"{place}{type(error).__name__}: {' '.join(str(error).split())}"


def main() -> None:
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
    flags = parser.parse_args()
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

    try:
        skills = _load(flags.file)
    except Exception as error:
        sys.exit(_explain(flags.file, error))
    logging.basicConfig(format="%(message)s")
    worker = Worker(skills, token, _tracing.from_environment())
    asyncio.new_event_loop().run_until_complete(worker.serve(flags.listen, flags.drain_ms / 1000, certificates))
    if any(skill.running for skill in skills):
        # Python would wait for their threads, and a drain has to end.
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    main()
