// The Vercel AI SDK with a scripted model: a success, a failure, an approval and a denial.
// With --one-trace, a span of the application surrounds the pauses for approval.
import { setTimeout as sleep } from 'node:timers/promises';
import { OpenTelemetry } from '@ai-sdk/otel';
import { trace } from '@opentelemetry/api';
import { generateText, registerTelemetry, stepCountIs, tool } from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { z } from 'zod';
import { withTelemetry } from './telemetry.mjs';

function toolCall(toolName, toolCallId, query) {
  return { type: 'tool-call', toolName, toolCallId, input: JSON.stringify({ query }) };
}

const script = [
  toolCall('find_order', 'call_1', 'CANARY-query'),
  toolCall('charge_card', 'call_2', 'CANARY-card'),
  toolCall('refund_order', 'call_3', 'CANARY-order'),
  toolCall('refund_order', 'call_4', 'CANARY-again'),
  { type: 'text', text: 'Done. CANARY-answer' },
];
const reviewer = {
  call_3: { approved: true },
  call_4: { approved: false, reason: 'Not today. CANARY-reason' },
};

const model = new MockLanguageModelV4({
  async doGenerate() {
    // Start times are whole milliseconds, and equal starts prove no order.
    await sleep(3);
    const part = script.shift();
    return {
      content: [part],
      finishReason: { unified: part.type === 'text' ? 'stop' : 'tool-calls' },
      usage: { inputTokens: { total: 1 }, outputTokens: { total: 1 } },
      warnings: [],
    };
  },
});

const inputSchema = z.object({ query: z.string() });
const tools = {
  find_order: tool({ inputSchema, execute: () => ({ status: 'shipped CANARY-result' }) }),
  charge_card: tool({ inputSchema, execute: () => Promise.reject(new Error('declined CANARY-error')) }),
  refund_order: tool({ inputSchema, needsApproval: true, execute: () => 'refunded CANARY-result' }),
};

async function converse() {
  const messages = [{ role: 'user', content: 'Where is my order? CANARY-prompt' }];
  while (script.length > 0) {
    const result = await generateText({ model, tools, messages, stopWhen: stepCountIs(5) });
    const answers = result.content
      .filter((part) => part.type === 'tool-approval-request')
      .map((request) => ({
        type: 'tool-approval-response',
        approvalId: request.approvalId,
        ...reviewer[request.toolCall.toolCallId],
      }));
    messages.push(...result.responseMessages, { role: 'tool', content: answers });
  }
}

function converseInOneTrace() {
  return trace.getTracer('support').startActiveSpan('ticket', async (span) => {
    await converse();
    span.end();
  });
}

await withTelemetry(() => {
  registerTelemetry(new OpenTelemetry());
  return process.argv.includes('--one-trace') ? converseInOneTrace() : converse();
});
