"""`FILE` answers every request with the JSON in that file, as the source of an HTTP skill."""

import signal
import sys
from pathlib import Path

from harness.servers import Response, WebServer

if __name__ == "__main__":
    response = Response(Path(sys.argv[1]).read_bytes(), headers={"content-type": "application/json"})
    with WebServer(lambda _: response, keeps_requests=False) as server:
        print(f"listening on {server.url}", flush=True)
        signal.pause()
