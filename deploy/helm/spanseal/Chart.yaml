apiVersion: v2
name: spanseal
description: A replicated gateway that seals an AI agent's tool calls from OpenTelemetry spans
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
