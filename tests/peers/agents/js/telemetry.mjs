import { startNodeSdk } from '@opentelemetry/sdk-node';

/** Runs `work` under an SDK that the environment alone configures, and exports what it left. */
export async function withTelemetry(work) {
  const sdk = startNodeSdk();
  await work();
  await sdk.shutdown();
}
