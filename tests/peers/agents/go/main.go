// Command agent makes one agent run on the OpenTelemetry Go SDK.
// The environment alone configures the exporter.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

func main() {
	ctx := context.Background()
	exporter, err := newExporter(ctx)
	if err != nil {
		log.Fatal(err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	run(ctx, provider.Tracer("support"))
	if err := provider.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
}

// The Go SDK leaves the choice of protocol to the program.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

func run(ctx context.Context, tracer trace.Tracer) {
	ctx, root := tracer.Start(ctx, "invoke_agent support", trace.WithAttributes(
		attribute.String("gen_ai.operation.name", "invoke_agent"),
		attribute.String("gen_ai.system_instructions", "Be brief. CANARY-prompt"),
		attribute.Int("spanseal.call_count", 3),
	))
	defer root.End()

	toolSpan := func(name, callID, arguments string) trace.Span {
		_, span := tracer.Start(ctx, "execute_tool "+name, trace.WithAttributes(
			attribute.String("gen_ai.operation.name", "execute_tool"),
			attribute.String("gen_ai.tool.name", name),
			attribute.String("gen_ai.tool.call.id", callID),
			attribute.String("gen_ai.tool.call.arguments", arguments),
		))
		return span
	}

	span := toolSpan("find_order", "call_1", `{"query": "CANARY Zoë 東京 🙂", "limit": 1.0}`)
	span.SetAttributes(attribute.String("gen_ai.tool.call.result", "shipped CANARY-result"))
	span.End()

	span = toolSpan("charge_card", "call_2", `{"card":"CANARY"}`)
	declined := errors.New("declined CANARY-error")
	span.RecordError(declined)
	span.SetStatus(codes.Error, declined.Error())
	span.End()

	span = toolSpan("close_account", "call_3", `{"account":"CANARY"}`)
	span.SetAttributes(
		attribute.String("spanseal.tool.outcome", "denied"),
		attribute.Bool("spanseal.tool.approved", false),
	)
	span.End()

	fmt.Println(root.SpanContext().TraceID())
}
