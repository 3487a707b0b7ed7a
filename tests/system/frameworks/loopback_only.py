"""Runs the Python file that it is given, and ends the process if that reaches for any host but loopback."""

import os
import runpy
import sys


def forbid_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"the program reached for {host!r}", file=sys.stderr, flush=True)
        # Telemetry would swallow an exception.
        os._exit(1)


if __name__ == "__main__":
    sys.addaudithook(forbid_other_hosts)
    runpy.run_path(sys.argv[1], run_name="__main__")
