"""`PORT` serves bench.echo over MCP, and `PORT URL` is FastMCP's proxy before the server at that URL."""

import sys
from typing import Any

# FastMCP is only in the contenders' own environment.
from fastmcp import FastMCP  # type: ignore[import-not-found]
from fastmcp.server import create_proxy  # type: ignore[import-not-found]


async def echo(city: str, date: str, days: int, units: str, note: str) -> dict[str, Any]:
    return {"city": city, "date": date, "days": days, "units": units, "note": note}


if __name__ == "__main__":
    port, *upstream = sys.argv[1:]
    # The documented way, which opens a client for each request. FastMCP warns against sharing one.
    server = create_proxy(upstream[0]) if upstream else FastMCP("echo")
    if not upstream:
        server.tool(echo, name="bench.echo")
    server.run(
        "http",
        host="127.0.0.1",
        port=int(port),
        json_response=True,
        stateless_http=True,
        log_level="warning",
        # The banner would ask the network for a newer version.
        show_banner=False,
    )
