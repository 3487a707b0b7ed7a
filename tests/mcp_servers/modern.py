"""An MCP server on the official Python SDK, which speaks 2026-07-28. With a port it serves HTTP."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("modern")


@server.tool()
def about(ctx: Context) -> dict[str, str]:
    return {"pid": str(os.getpid()), "revision": str(ctx.protocol_version)}


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "here", name="grown")
    await ctx.notify_tools_changed()
    return "grown"


@server.tool()
async def wait(mark: str) -> None:
    Path(f"{mark}.begun").touch()
    try:
        await anyio.sleep(60)
    finally:
        Path(mark).touch()


@server.tool()
def die() -> None:
    os._exit(7)


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
