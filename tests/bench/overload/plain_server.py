"""`PORT` serves the functions of skills/bounded.py over HTTP/1.1, as Envoy's upstream.

Like a common Python web server, it queues what it cannot start yet, and finishes a request whose client has left.
"""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from .skills import bounded

# As many as the Python SDK gives each plain function.
THREADS = 64
RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 4\r\n\r\ntrue"


def on_own_threads(function: Callable[[], bool]) -> Callable[[], Awaitable[bool]]:
    threads = ThreadPoolExecutor(THREADS)
    return lambda: asyncio.get_running_loop().run_in_executor(threads, function)


HANDLERS: dict[bytes, Callable[[], Awaitable[bool]]] = {
    b"/v1/skills/bench.threads/call": on_own_threads(bounded.threads),
    b"/v1/skills/bench.pool/call": bounded.pool,
    b"/v1/skills/bench.cpu/call": on_own_threads(bounded.cpu),
    b"/v1/skills/bench.trivial/call": on_own_threads(bounded.trivial),
}


async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"\r\ncontent-length: *(\d+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            await HANDLERS[head.split()[1]]()
            writer.write(RESPONSE)


async def serve(port: int) -> None:
    server = await asyncio.start_server(serve_connection, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
