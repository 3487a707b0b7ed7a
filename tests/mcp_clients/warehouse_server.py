"""An MCP server on stdio whose one tool gives a long text of JSON, and knows nothing of Skillway."""

import json

from mcp.server.mcpserver import MCPServer

server = MCPServer("warehouse")


@server.tool(structured_output=False)
def items() -> str:
    """Everything in the warehouse."""
    return json.dumps({"items": [{"number": number, "name": f"crate {number}"} for number in range(10_000)]})


if __name__ == "__main__":
    server.run()
