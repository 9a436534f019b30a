import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.autoconfigure.AutoConfiguredOpenTelemetrySdk;

/** One agent run on the OpenTelemetry Java SDK. The environment alone configures it. */
public final class Agent {
  private final OpenTelemetry telemetry;
  private final Tracer tracer;
  private final Span root;

  private Agent(OpenTelemetry telemetry) {
    this.telemetry = telemetry;
    tracer = telemetry.getTracer("support");
    root =
        tracer
            .spanBuilder("invoke_agent support")
            .setAttribute("gen_ai.operation.name", "invoke_agent")
            .setAttribute("gen_ai.system_instructions", "Be brief. CANARY-prompt")
            .setAttribute("spanseal.call_count", 3)
            .startSpan();
  }

  /** Prints the trace id of the run. */
  public static void main(String[] args) {
    // Export errors in a shutdown hook would be lost, since logging stops at the same time.
    try (OpenTelemetrySdk sdk =
        AutoConfiguredOpenTelemetrySdk.builder()
            .disableShutdownHook()
            .build()
            .getOpenTelemetrySdk()) {
      new Agent(sdk).run();
    }
  }

  private void run() {
    toolSpan("find_order", "call_1", "{\"query\": \"CANARY Zoë 東京 🙂\", \"limit\": 1.0}")
        .setAttribute("gen_ai.tool.call.result", "shipped CANARY-result")
        .end();

    Exception declined = new IllegalStateException("declined CANARY-error");
    toolSpan("charge_card", "call_2", "{\"card\":\"CANARY\"}")
        .recordException(declined)
        .setStatus(StatusCode.ERROR, declined.getMessage())
        .end();

    toolSpan("close_account", "call_3", "{\"account\":\"CANARY\"}")
        .setAttribute("spanseal.tool.outcome", "denied")
        .setAttribute("spanseal.tool.approved", false)
        .end();

    telemetry
        .getLogsBridge()
        .get("support")
        .logRecordBuilder()
        .setContext(Context.root().with(root))
        .setEventName("support.answered")
        .setBody("answered CANARY-log")
        .emit();
    telemetry.getMeter("support").counterBuilder("support.tickets").build().add(1);
    System.out.println(root.getSpanContext().getTraceId());
    root.end();
  }

  private Span toolSpan(String name, String callId, String arguments) {
    return tracer
        .spanBuilder("execute_tool " + name)
        .setParent(Context.root().with(root))
        .setAttribute("gen_ai.operation.name", "execute_tool")
        .setAttribute("gen_ai.tool.name", name)
        .setAttribute("gen_ai.tool.call.id", callId)
        .setAttribute("gen_ai.tool.call.arguments", arguments)
        .startSpan();
  }
}
