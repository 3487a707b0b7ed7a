// An official TypeScript client, driven by one line of JSON for each step. See agents.py.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../mcp_servers/", import.meta.url));
const { library, options, requestOptions, server, headers, tasks } = JSON.parse(process.argv[2]);
const isV1 = library === "sdk";
const load = (...paths) => Object.assign({}, ...paths.map((path) => require(`@modelcontextprotocol/${path}`)));
const sdk = isV1
  ? load("sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js")
  : load("client", "client/stdio");

const transport =
  typeof server === "string"
    ? new sdk.StreamableHTTPClientTransport(new URL(server), { requestInit: { headers } })
    : new sdk.StdioClientTransport(server);
const extension = tasks ? new (load("client/ext/tasks").TasksClientExtension)() : undefined;
if (extension) {
  options.extensions = [extension];
}
const client = new sdk.Client({ name: "tests", version: "1.0.0" }, options);
const changes = { tools: 0, resources: 0, prompts: 0 };
let revision;
if (isV1) {
  // This client tells only its transport what was agreed.
  const tell = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    revision = agreed;
    tell?.(agreed);
  };
}
const schemas = {
  tools: sdk.ToolListChangedNotificationSchema,
  resources: sdk.ResourceListChangedNotificationSchema,
  prompts: sdk.PromptListChangedNotificationSchema,
};
for (const [list, schema] of Object.entries(schemas)) {
  client.setNotificationHandler(isV1 ? schema : `notifications/${list}/list_changed`, () => {
    changes[list] += 1;
  });
}
await client.connect(transport);
revision ??= client.getNegotiatedProtocolVersion();

const callTool = (params, options) => (isV1 ? client.callTool(params, undefined, options) : client.callTool(params, options));
let running;
const steps = {
  revision: () => revision,
  tools: async () => (await client.listTools()).tools,
  call: (params) => callTool(params),
  start: (params) => {
    const [progress, abort] = [[], new AbortController()];
    const onprogress = (report) => progress.push(report);
    const result = callTool(params, { ...requestOptions, signal: abort.signal, onprogress });
    result.catch(() => {});
    running = { progress, abort, result };
  },
  progress: () => running.progress,
  finish: () => running.result,
  cancel: () => running.abort.abort(),
  listen: async (list) => void (await client.listen({ [`${list}ListChanged`]: true })),
  changes: (list) => changes[list],
  instructions: () => client.getInstructions(),
  resources: async () => (await client.listResources()).resources,
  templates: async () => (await client.listResourceTemplates()).resourceTemplates,
  read: async (uri) => (await client.readResource({ uri })).contents,
  prompts: async () => (await client.listPrompts()).prompts,
  prompt: async (params) => (await client.getPrompt(params)).messages,
  complete: async (params) => (await client.complete(params)).completion.values,
  start_task: async (params) => {
    const outcome = await extension.callTool(params);
    return outcome.task ?? outcome.result;
  },
  get_task: (id) => extension.get(id),
  cancel_task: (id) => extension.cancel(id),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [step, params] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await steps[step](params)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ code: error.code ?? null, message: error.message }));
  }
}
await client.close();
process.exit(0);
