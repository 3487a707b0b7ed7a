// An MCP server on the official TypeScript SDK, with 2025-11-25 sessions over HTTP. Usage: sessions.mjs PORT
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const sessions = new Map();

async function open(key) {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => {
      sessions.set(id, transport);
      console.log("initialized");
    },
  });
  const server = new McpServer({ name: "sessions", version: "1" });
  server.registerTool("key", {}, async () => {
    console.log("called");
    return { content: [{ type: "text", text: key }] };
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const id = request.headers["mcp-session-id"];
  const transport = id ? sessions.get(id) : await open(request.headers["x-key"]);
  if (transport) await transport.handleRequest(request, response);
  else response.writeHead(404).end();
}).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening on its port"));
