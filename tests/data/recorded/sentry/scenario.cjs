// One run of scenario.py.
const { task, url, prompt, user, conversation, results } = JSON.parse(process.argv[2]);
const Sentry = require("@sentry/node");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-proto");
const { BatchSpanProcessor } = require("@opentelemetry/sdk-trace-base");

const content = !task.endsWith("content-off");
const processor = new BatchSpanProcessor(new OTLPTraceExporter());
Sentry.init({
  dsn: `${url.replace("//", "//dummy@")}/1`,
  serverName: "support",
  tracesSampleRate: 1,
  sendDefaultPii: content,
  integrations: [Sentry.vercelAIIntegration({ force: true })],
  openTelemetrySpanProcessors: [processor],
});
Sentry.setUser({ id: user });
Sentry.setConversationId(conversation);

const connection = { baseURL: `${url}/v1`, apiKey: "dummy" };
const bodies = {
  get_weather: async () => `Sunny ${results.get_weather}`,
  get_balance: async () => ({ balance: 7.5, memo: results.get_balance }),
  charge_card: async () => {
    throw new Error(`card declined ${results.charge_card}`);
  },
};

async function vercel() {
  const { generateText, stepCountIs } = require("ai");
  const { z } = require("zod");
  const shapes = { get_weather: { city: z.string() }, get_balance: { account: z.number() }, charge_card: { card: z.string() } };
  const tools = Object.entries(bodies).map(([name, execute]) => [name, { inputSchema: z.object(shapes[name]), execute }]);
  const model = require("@ai-sdk/openai").createOpenAI(connection).chat("mock-model");
  const experimental_telemetry = { isEnabled: true, functionId: "support", recordInputs: content, recordOutputs: content };
  await generateText({ model, prompt, tools: Object.fromEntries(tools), stopWhen: stepCountIs(9), experimental_telemetry });
}

function execute({ name, arguments: input }) {
  const attributes = { "gen_ai.tool.name": name, ...(content && { "gen_ai.tool.input": input }) };
  return Sentry.startSpan({ op: "gen_ai.execute_tool", name: `execute_tool ${name}`, attributes }, async (span) => {
    const output = JSON.stringify(await bodies[name]());
    if (content) span.setAttribute("gen_ai.tool.output", output);
    return output;
  });
}

async function openai() {
  const client = new (require("openai").OpenAI)(connection);
  if (task.endsWith("hosted")) {
    const tools = [{ type: "web_search" }, { type: "mcp", server_label: "shop", server_url: "https://example.com/mcp" }];
    return client.responses.create({ model: "mock-model", input: prompt, tools });
  }
  const tools = Object.keys(bodies).map((name) => ({ type: "function", function: { name } }));
  const messages = [{ role: "user", content: prompt }];
  const agent = { op: "gen_ai.invoke_agent", name: "invoke_agent support", attributes: { "gen_ai.agent.name": "support" } };
  await Sentry.startSpan(agent, async () => {
    for (;;) {
      const { message } = (await client.chat.completions.create({ model: "mock-model", messages, tools })).choices[0];
      if (!message.tool_calls) return;
      messages.push(message);
      for (const call of message.tool_calls) {
        const result = call.function.name in bodies ? await execute(call.function).catch(String) : "no such tool";
        messages.push({ role: "tool", tool_call_id: call.id, content: result });
      }
    }
  });
}

(task.startsWith("vercel") ? vercel() : openai()).then(() => Sentry.flush(2000)).then(() => processor.shutdown());
