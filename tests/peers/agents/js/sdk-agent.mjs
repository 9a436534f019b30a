// One agent run on the plain OpenTelemetry API. The environment alone configures the SDK.
import { setTimeout as sleep } from 'node:timers/promises';
import { logs, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { withTelemetry } from './telemetry.mjs';

const tracer = trace.getTracer('support');

async function toolSpan(name, callId, args, describe) {
  const span = tracer.startSpan(`execute_tool ${name}`, {
    attributes: {
      'gen_ai.operation.name': 'execute_tool',
      'gen_ai.tool.name': name,
      'gen_ai.tool.call.id': callId,
      'gen_ai.tool.call.arguments': args,
    },
  });
  describe(span);
  // This SDK's start times are whole milliseconds, and equal starts prove no order.
  await sleep(3);
  span.end();
}

async function run(root) {
  root.setAttribute('gen_ai.operation.name', 'invoke_agent');
  root.setAttribute('gen_ai.system_instructions', 'Be brief. CANARY-prompt');
  root.setAttribute('spanseal.call_count', 3);

  await toolSpan('find_order', 'call_1', '{"query": "CANARY Zoë 東京 🙂", "limit": 1.0}', (span) => {
    span.setAttribute('gen_ai.tool.call.result', 'shipped CANARY-result');
  });
  await toolSpan('charge_card', 'call_2', '{"card":"CANARY"}', (span) => {
    const error = new Error('declined CANARY-error');
    span.recordException(error);
    span.setStatus({ code: SpanStatusCode.ERROR, message: error.message });
  });
  await toolSpan('close_account', 'call_3', '{"account":"CANARY"}', (span) => {
    span.setAttribute('spanseal.tool.outcome', 'denied');
    span.setAttribute('spanseal.tool.approved', false);
  });

  logs.getLogger('support').emit({ eventName: 'support.answered', body: 'answered CANARY-log' });
  metrics.getMeter('support').createCounter('support.tickets').add(1);
  console.log(root.spanContext().traceId);
  root.end();
}

await withTelemetry(() => tracer.startActiveSpan('invoke_agent support', run));
