//! Which keys may leave, and which never do.

/// Names and ids. They leave only if a manifest would show them too.
pub(super) const NAMES: &str = "
    gen_ai.tool.name gen_ai.tool.call.id gen_ai.tool.call_id gen_ai.agent.name gen_ai.agent.id gen_ai.agent.version
    gen_ai.agent.call.id gen_ai.workflow.name gen_ai.conversation.id gen_ai.response.id gen_ai.data_source.id
    gen_ai.skill.name gen_ai.prompt.name gen_ai.task.name gen_ai.task.id gen_ai.task.parent.id gen_ai.evaluation.name
    gen_ai.main_agent.id gen_ai.main_agent.name session.id mcp.session.id mcp.request.id jsonrpc.request.id
    mcp.tool.name mcp.target mcp.backend.name mcp.server.name fastmcp.server.name spanseal.tool.server
    tool.name tool.id tool_call.id agent.name tool_name tool_use_id function_name mcp_server_name
    ai.toolCall.name ai.toolCall.id ai.telemetry.functionId ai.response.id traceloop.entity.name traceloop.workflow.name
    traceloop.association.properties.lc_tool_call_id spring.ai.tool.definition.name spring.ai.tool.call.id
    gcp.vertex.agent.event_id gcp.vertex.agent.invocation_id thread.name
    server.address net.peer.name net.host.name peer.service
";

/// Single words from a small set: operations, models, methods, routes, codes, types.
pub(super) const LABELS: &str = "
    gen_ai.operation.name gen_ai.provider.name gen_ai.system gen_ai.request.model gen_ai.response.model
    gen_ai.response.finish_reasons gen_ai.request.encoding_formats gen_ai.output.type gen_ai.token.type
    gen_ai.tool.type gen_ai.tool.status gen_ai.tool.call.outcome gen_ai.tool.error.type gen_ai.task.status
    gen_ai.tool.call.decision.outcome gen_ai.evaluation.score.label
    openai.request.service_tier openai.response.service_tier openai.api.type
    mcp.method.name mcp.protocol.version mcp.error.code jsonrpc.protocol.version fastmcp.component.type
    spanseal.tool.outcome spanseal.tool.approved spanseal.call_count spanseal.allowed_tools
    spanseal.receipt.id spanseal.verdict spanseal.revision spanseal.reason_codes
    pydantic_ai.approval.approved pydantic_ai.tool.deferral.name openinference.span.kind traceloop.span.kind
    llm.model_name llm.provider llm.system llm.finish_reason llm.request.type embedding.model_name
    input.mime_type output.mime_type mastra.span.type spring.ai.kind logfire.span_type logfire.level_num
    ai.operationId ai.model.provider ai.model.id ai.response.model ai.response.finishReason
    error.type exception.type exception.escaped event.name otel.status_code otel.scope.name
    http.request.method http.method http.route http.response.status_code http.status_code http.scheme http.flavor
    http.request.body.size http.response.body.size http.request.resend_count url.scheme url.template
    server.port net.peer.port net.host.port
    network.transport network.type network.protocol.name network.protocol.version
    rpc.system rpc.system.name rpc.service rpc.method rpc.grpc.status_code rpc.response.status_code rpc.status_code
    db.system db.system.name db.namespace db.name db.operation db.operation.name db.operation.batch.size
    db.collection.name db.sql.table db.response.status_code db.response.returned_rows
    messaging.system messaging.operation messaging.operation.name messaging.operation.type
    messaging.destination.name messaging.consumer.group.name messaging.batch.message_count
    faas.trigger faas.coldstart graphql.operation.type graphql.operation.name
    code.function code.function.name code.namespace code.filepath code.file.path code.lineno code.line.number
    thread.id process.executable.name process.exit.code
";

/// Under these prefixes, numbers and booleans leave.
pub(super) const NUMBER_PREFIXES: &[&str] = &[
    "gen_ai.usage.",
    "gen_ai.request.",
    "gen_ai.aggregated_usage.",
    "gen_ai.client.",
    "gen_ai.server.",
    "gen_ai.response.",
    "gen_ai.embeddings.",
    "gen_ai.evaluation.score.",
    "llm.token_count.",
    "llm.usage.",
    "llm.cost.",
    "ai.usage.",
];

/// Keys that hold content, besides those that dialects read content from.
pub(super) const CONTENT: &str = "
    gen_ai.tool.description gen_ai.tool.definitions gen_ai.tool.json_schema gen_ai.system_instructions
    gen_ai.prompt gen_ai.completion gen_ai.agent.description gen_ai.main_agent.description
    gen_ai.skill.description gen_ai.skill.source.uri gen_ai.skill.resource.name gen_ai.request.stop_sequences
    gen_ai.evaluation.explanation gen_ai.task.input gen_ai.task.output mcp.resource.uri mcp.error.message
    mcp.response.value exception.message exception.stacktrace error.message
    llm.invocation_parameters llm.function_call tool.parameters tool_call.function.arguments metadata
    gcp.vertex.agent.llm_request gcp.vertex.agent.data
    ai.response.text ai.response.object ai.response.reasoning ai.response.providerMetadata
    ai.value ai.values ai.embedding ai.embeddings ai.documents
    logfire.msg request_data response_data all_messages_events final_result model_request_parameters
    pydantic_ai.all_messages pydantic_ai.instructions pydantic_ai.tool.deferral.metadata
    mlflow.spanInputs mlflow.spanOutputs function_args tool_parameters full_command new_context
    mastra.metadata.args spanseal.user spanseal.tool.approver pydantic_ai.approval.answered_by
";

pub(super) const CONTENT_PREFIXES: &[&str] = &[
    "gen_ai.prompt.",
    "gen_ai.completion.",
    "gen_ai.retrieval.",
    "gen_ai.memory.",
    "mcp.request.argument",
    "llm.input_messages",
    "llm.output_messages",
    "llm.prompt",
    "llm.choices",
    "llm.tools",
    "retrieval.documents",
    "reranker.",
    "embedding.embeddings",
    "traceloop.prompt.",
    "ai.prompt.",
];

/// Vendors name the input and output of each kind of step in the same way.
pub(super) const CONTENT_SUFFIXES: &[&str] = &[".input", ".output"];

/// A key under one of these shows that a span or log record is about AI.
pub(super) const AI_PREFIXES: &[&str] = &[
    "gen_ai.",
    "mcp.",
    "llm.",
    "ai.",
    "spanseal.",
    "openinference.",
    "traceloop.",
    "pydantic_ai.",
    "logfire.",
    "mastra.",
    "langfuse.",
    "langsmith.",
    "mlflow.",
    "haystack.",
    "fastmcp.",
    "spring.ai.",
    "gcp.vertex.agent.",
    "agent_framework.",
    "claude_code.",
    "gemini_cli.",
    "tool.",
    "tool_",
];

pub(super) const COMMAND_LINES: &[&str] = &[
    "process.command",
    "process.command_line",
    "process.command_args",
    "container.command",
    "container.command_line",
    "container.command_args",
];
