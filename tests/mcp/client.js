// Calls `gatecall serve` with an official TypeScript client, and prints what came back.
const { sdk, command, url, token, forms, calls } = JSON.parse(process.argv[2]);

const load = async (...paths) =>
  Object.assign({}, ...(await Promise.all(paths.map((p) => import(`@modelcontextprotocol/${p}`)))));
const { Client, StdioClientTransport, StreamableHTTPClientTransport, ElicitRequestSchema } =
  sdk === 1
    ? await load("sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js")
    : await load("client", "client/stdio");

const client = new Client(
  { name: "typescript", version: "1" },
  { capabilities: forms ? { elicitation: { form: {} } } : {}, versionNegotiation: { mode: "auto" } },
);
if (forms) {
  client.setRequestHandler(sdk === 1 ? ElicitRequestSchema : "elicitation/create", () => ({
    action: "accept",
    content: { approve: true },
  }));
}
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), {
        requestInit: { headers: { Authorization: `Bearer ${token}` } },
      })
    : new StdioClientTransport({ command: command[0], args: command.slice(1) }),
);
const { tools } = await client.listTools();
const results = [];
for (const call of calls) results.push(await client.callTool(call));
const version = client.getNegotiatedProtocolVersion?.();
await client.close();
console.log(JSON.stringify({ tools, results, version }));
