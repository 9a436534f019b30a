# How each emitter's spans are read. docs/dialects.md explains the keys.
# Where several dialects apply to a span, the first that has a value supplies it.

- name: spanseal@1
  refines: [{}]
  agent_span:
    - spanseal.allowed_tools: "*"
    - spanseal.call_count: "*"
  server: [spanseal.tool.server]
  outcomes:
    - { when: { spanseal.tool.approved: true }, approved: true }
    - { when: { spanseal.tool.approved: false }, approved: false }
    - { when: { spanseal.tool.outcome: ok }, outcome: ok }
    - { when: { spanseal.tool.outcome: error }, outcome: error }
    - { when: { spanseal.tool.outcome: denied }, outcome: denied }
    - { when: { spanseal.tool.outcome: pending }, outcome: pending }
    - { when: { spanseal.tool.outcome: "*" }, outcome: unknown }

- name: pydantic-ai@1
  refines:
    - $scope: pydantic-ai
    - pydantic_ai.tool.deferral.name: "*"
    - pydantic_ai.tool.failure_stage: "*"
    - tool_arguments: "*"
  not_a_call:
    - logfire.msg: "running output function*"
  arguments: [tool_arguments]
  result: [tool_response]
  outcomes:
    - { when: { pydantic_ai.tool.deferral.name: "*" }, outcome: pending }
    - { when: { pydantic_ai.tool.failure_stage: validation }, outcome: denied }
  failures:
    - { when: { $error: "Timed out after *", pydantic_ai.tool.retry.cause: "*" }, outcome: unknown }
  ends_cleanly_on: pauses
  output_tools: [final_result, final_result_*]
  output_tool_lists: [model_request_parameters]
  output_tool_results: [Final result processed., Output tool not used - a final result was already processed.]
  history: [pydantic_ai.all_messages]
  decisions:
    - event: pydantic_ai.approval.decision
      tool: [gen_ai.tool.name]
      call_id: [gen_ai.tool.call.id]
      answers:
        - { when: { pydantic_ai.approval.approved: true }, answer: approved }
        - { when: { pydantic_ai.approval.approved: false }, answer: denied }

# Only from version 2 on is a rejected call known to be marked as an error.
- name: google-adk-1@1
  refines:
    - { $scope: gcp.vertex.agent, $version: [0.*, 1.*] }
  ends_cleanly_on: pauses_and_refusals

- name: google-adk@1
  refines:
    - $scope: gcp.vertex.agent
    - gcp.vertex.agent.event_id: "*"
  not_a_call:
    - gen_ai.tool.name: (merged tools)
    - $name: execute_tool (merged)
    - gen_ai.tool.type: SetModelResponseTool
  arguments: [gcp.vertex.agent.tool_call_args]
  result: [gcp.vertex.agent.tool_response]
  placeholders: ['{"result": "<not specified>"}']
  not_captured:
    - { gcp.vertex.agent.tool_call_args: "{}", gcp.vertex.agent.tool_response: "{}" }
  outcomes:
    - when: { "$result#error": "This tool call requires confirmation, please approve or reject." }
      outcome: pending
      source: result
    - when: { "$result#result": "Pending User Authorization." }
      outcome: pending
      source: result
    - when: { "$result#message": "Needs your authorization to access your data." }
      outcome: pending
      source: result
    - when: { "$result#error": "This tool call is rejected." }
      outcome: denied
      approved: false
      source: result
    # The stand-in for a tool that does not exist is of the base class.
    - { when: { gen_ai.tool.type: BaseTool, error.type: ValueError }, outcome: denied }
    - { when: { gen_ai.tool.type: TransferToAgentTool, $failed: false }, outcome: ok }
  failures:
    - { when: { "$result#error": "Invoking `{tool}()` failed as the following mandatory input" }, outcome: denied }
  ends_cleanly_on: pauses
  blind_spots:
    # A rejection, missing arguments and an error in the result all have this type.
    - { when: { error.type: TOOL_ERROR, $result: null }, spot: refusals }
  requests: [gcp.vertex.agent.llm_response]
  output_tools: [set_model_response]

- name: strands@1
  refines:
    - $scope: strands*
    - gen_ai.tool.status: "*"
    - "gen_ai.tool.message > content": "*"
  arguments: [gen_ai.tool.call.arguments, "gen_ai.tool.message > content"]
  result: [gen_ai.tool.call.result, "gen_ai.choice > message"]
  outcomes:
    - { when: { gen_ai.tool.status: error }, outcome: error }
    # A call that is cancelled or interrupted leaves a clean span without a status.
    - { when: { gen_ai.tool.status: null, $result: null, $failed: false }, outcome: unknown }
  failures:
    - { when: { $error: "*Validation failed for input parameters*" }, outcome: denied }

- name: openai-agents@1
  refines:
    - $scope: "*openai_agents*"
  handoff_after: ["handoff to "]
  handoffs_without_spans: true
  failures:
    - { when: { $error: "*Tool input guardrail*" }, outcome: denied }
    - { when: { $error: "Invalid JSON input for tool {tool}" }, outcome: denied }
  ends_cleanly_on: pauses
  blind_spots:
    # Invalid arguments are reported in the same words as a failure.
    - { when: { $error: "*Error details are redacted*" }, spot: refusals }

# It is used with OpenAI Agents, whose tool spans have no call id.
- name: openai@1
  refines:
    - $scope: ["*.genai.openai", "*.openai_v2"]
  model_input: [gen_ai.input.messages, "* > gen_ai.input.messages"]

- name: smolagents@1
  refines:
    - $scope: "*smolagents*"
  not_a_call:
    - tool.name: final_answer
  output_tools: [final_answer]

- name: openinference@1
  tool_span:
    - openinference.span.kind: TOOL
  agent_span:
    - openinference.span.kind: AGENT
    - { openinference.span.kind: CHAIN, "metadata#lc_agent_name": "*" }
  model_span:
    - openinference.span.kind: LLM
  tool: [tool.name, $name]
  call_id: [tool.id, tool_call.id, "metadata#lc_tool_call_id", "output.value#data/tool_call_id"]
  agent: [agent.name, "metadata#lc_agent_name"]
  arguments: [input.value]
  result: [output.value]
  placeholders: [__REDACTED__]
  outcomes:
    - { when: { "$result#data/status": error, "$result#type": tool }, outcome: error }
  flat_requests:
    - prefix: llm.output_messages.
      tool: .tool_call.function.name
      call_id: .tool_call.id
      arguments: .tool_call.function.arguments
    - { prefix: llm.output_messages., tool: .function_call_name, call_id: .function_call_id, arguments: .function_call_arguments_json }
  flat_offered_tools: [llm.tools.]
  requests_or_text: [output.value]
  finish_reason: [llm.finish_reason]

- name: openllmetry@1
  tool_span:
    - traceloop.span.kind: tool
  agent_span:
    - traceloop.span.kind: agent
  model_span:
    - llm.request.type: [chat, completion]
    - gen_ai.completion.0.role: "*"
    - gen_ai.completion.0.finish_reason: "*"
    - gen_ai.completion.0.tool_calls.0.name: "*"
  tool: [gen_ai.tool.name, traceloop.entity.name]
  call_id: [gen_ai.tool.call.id, traceloop.association.properties.lc_tool_call_id]
  agent: [gen_ai.agent.name, traceloop.association.properties.lc_agent_name]
  arguments: [gen_ai.tool.call.arguments, traceloop.entity.input]
  result: [gen_ai.tool.call.result, traceloop.entity.output]
  outcomes:
    - { when: { "$result#output/kwargs/status": error }, outcome: error }
  flat_requests:
    - { prefix: gen_ai.completion., tool: .name, call_id: .id, arguments: .arguments }
  finish_reason: [gen_ai.completion.0.finish_reason, llm.response.finish_reason, llm.response.stop_reason]

- name: vercel-ai@1
  tool_span:
    - ai.operationId: ai.toolCall
  agent_span:
    - ai.operationId: [ai.generateText, ai.streamText]
  model_span:
    - ai.operationId: ["*.doGenerate", "*.doStream"]
  refines:
    - ai.operationId: "*"
  tool: [ai.toolCall.name]
  call_id: [ai.toolCall.id]
  agent: [ai.telemetry.functionId]
  arguments: [ai.toolCall.args, ai.toolCall.input]
  result: [ai.toolCall.result, ai.toolCall.output]
  requests: [ai.response.toolCalls]
  output_shown:
    - ai.response.text: "*"
    - ai.response.object: "*"
  finish_reason: [ai.response.finishReason]
  history: [ai.prompt]

- name: mastra@1
  model_span:
    - mastra.span.type: model_step
  refines:
    - mastra.span.type: "*"
  outcomes:
    - { when: { "$result#error": true }, outcome: error }
  failures:
    - { when: { "$result#message": "Tool input validation failed for {tool}" }, outcome: denied }
  requests: [mastra.model_step.output]
  decisions:
    # On a span that was not resumed, this input is whatever the user typed.
    - tool: ["mastra.agent_run.input#toolName"]
      call_id: ["mastra.agent_run.input#toolCallId"]
      answers:
        - when: { mastra.metadata.resumed: true, "mastra.agent_run.input#approved": true }
          answer: approved
        - when: { mastra.metadata.resumed: true, "mastra.agent_run.input#approved": false }
          answer: denied

- name: spring-ai@1
  tool_span:
    - spring.ai.kind: tool_call
  agent_span:
    - spring.ai.kind: chat_client
  refines:
    - spring.ai.tool.definition.name: "*"
    - spring.ai.kind: advisor
  not_a_call:
    - spring.ai.kind: advisor
  tool: [spring.ai.tool.definition.name]
  call_id: [spring.ai.tool.call.id]
  arguments: [spring.ai.tool.call.arguments]
  result: [spring.ai.tool.call.result]
  blind_spots:
    # By default a tool's exception is turned into its result before the span ends.
    - { when: {}, spot: failures }

- name: quarkus-langchain4j@1
  tool_span:
    - $name: langchain4j.tools.*
  tool_after: [langchain4j.tools.]
  outcomes:
    - { when: { "exception > exception.type": "*" }, outcome: error }
    - { when: { "exception > exception.message": "*" }, outcome: error }

- name: rig@1
  refines:
    - gen_ai.tool.call.outcome: "*"
    - { $name: execute_tool, target: "rig_agent::*" }
    - { $name: execute_tool, code.module.name: "rig_agent::*" }
  outcomes:
    - { when: { gen_ai.tool.call.outcome: error }, outcome: error }
    - { when: { gen_ai.tool.call.outcome: [denied, skipped] }, outcome: denied }
    # A call that was cancelled, before or while it ran, leaves a clean span without an outcome.
    - { when: { gen_ai.tool.call.outcome: null, $result: null, $failed: false }, outcome: unknown }

- name: agentgateway@1
  refines:
    - mcp.target: "*"
  # A guardrail's span names the method and the target, but no tool.
  not_a_call:
    - { mcp.target: "*", gen_ai.tool.name: null, $dropped: false }
  server: [mcp.target]
  outcomes:
    - { when: { mcp.error.code: "*" }, outcome: error }
  failures:
    - { when: { mcp.error.message: ["*Output validation error*", "*tructured content*"] }, outcome: error }
    - { when: { mcp.error.code: &not_run ["-32601", "-32602"] }, outcome: denied }
    - { when: { $error: ["mcp: Unknown tool: *", "mcp: mcpGuardrails rejected*", authorization failed] }, outcome: denied }

- name: envoy-ai-gateway@1
  tool_span:
    - { $name: CallTool, mcp.tool.name: "*" }
  refines:
    - mcp.tool.name: "*"
    - "* > mcp.backend.name": "*"
  tool: [mcp.tool.name]
  server: ["* > mcp.backend.name"]
  failures:
    # A call that the gateway refuses is routed to no backend.
    - when:
        "* > mcp.backend.name": null
        $error:
          - authorization failed
          - "invalid tool name: *"
          - "invalid resource name: *"
          - "backend not found: *"
          - "session not found: *"
      outcome: denied

- name: langfuse@1
  tool_span:
    - langfuse.observation.type: tool
  agent_span:
    - langfuse.observation.type: agent
  model_span:
    - langfuse.observation.type: generation
  tool: [gen_ai.tool.name, $name]
  call_id: [gen_ai.tool.call.id, "langfuse.observation.output#tool_call_id"]
  agent: [gen_ai.agent.name]
  arguments: [langfuse.observation.input]
  result: [langfuse.observation.output]
  error: [langfuse.observation.status_message]
  outcomes:
    - { when: { langfuse.observation.level: ERROR }, outcome: error }
    - { when: &tool_message_error { "$result#status": error, "$result#type": tool }, outcome: error }
  requests_or_text: [langfuse.observation.output]

- name: langsmith@1
  tool_span:
    - langsmith.span.kind: tool
  model_span:
    - langsmith.span.kind: llm
  # `hide_inputs` and `hide_outputs` leave an empty object.
  not_captured:
    - { gen_ai.prompt: "{}", gen_ai.completion: "{}" }
  tool: [gen_ai.tool.name, langsmith.trace.name, $name]
  arguments: [gen_ai.prompt]
  result: [gen_ai.completion]
  placeholders: ["{}", '{"output":null}']
  outcomes:
    - { when: { "$result#output/status": error, "$result#output/type": tool }, outcome: error }

# Every value is JSON, and so a text has quotation marks.
- name: mlflow@1
  tool_span:
    - mlflow.spanType: [TOOL, '"TOOL"']
  agent_span:
    - mlflow.spanType: [AGENT, '"AGENT"']
  model_span:
    - mlflow.spanType: [CHAT_MODEL, '"CHAT_MODEL"', LLM, '"LLM"']
  refines:
    - $scope: mlflow*
  tool: [gen_ai.tool.name, $name]
  call_id: [tool_call_id]
  arguments: [mlflow.spanInputs]
  result: [mlflow.spanOutputs]
  outcomes:
    - { when: *tool_message_error, outcome: error }
  requests_or_text: [mlflow.spanOutputs]
  hosted_calls_in_text: true

- name: sentry@1
  tool_span:
    - sentry.op: gen_ai.execute_tool
  agent_span:
    - sentry.op: gen_ai.invoke_agent
  model_span:
    - sentry.op: [gen_ai.chat, gen_ai.responses, gen_ai.generate_content, gen_ai.generate_text]
  arguments: [gen_ai.tool.input]
  result: [gen_ai.tool.output]
  placeholders: ["*[Filtered]*"]
  output_shown:
    - gen_ai.response.text: "*"
  offered_tools: [gen_ai.request.available_tools]

- name: haystack@1
  tool_span:
    - $name: haystack.agent.step.tool
  agent_span:
    - $name: haystack.agent.run
  model_span:
    - $name: haystack.agent.step.llm
  tool: [haystack.tool.name]
  call_id: [haystack.tool.call.id]
  arguments: [haystack.agent.step.tool.input]
  result: [haystack.agent.step.tool.output]
  outcomes:
    - { when: { haystack.tool.error: true }, outcome: error }
  requests: [haystack.agent.step.llm.output]
  decisions:
    # `confirm` is also what a policy gives that did not ask.
    - tool: [haystack.tool.name]
      call_id: [haystack.tool.call.id]
      answers:
        - { when: { haystack.agent.hook.human_in_the_loop.strategy.decision: confirm }, answer: confirmed }
        - when:
            haystack.agent.hook.human_in_the_loop.strategy.decision: modify
            haystack.agent.hook.human_in_the_loop.strategy.type: &asks_a_person "*.BlockingConfirmationStrategy"
          answer: approved
        - when:
            haystack.agent.hook.human_in_the_loop.strategy.decision: reject
            haystack.agent.hook.human_in_the_loop.strategy.type: *asks_a_person
          answer: denied
        - { when: { haystack.agent.hook.human_in_the_loop.strategy.decision: modify }, answer: allowed }
        - { when: { haystack.agent.hook.human_in_the_loop.strategy.decision: reject }, answer: blocked }

- name: braintrust@1
  tool_span:
    - "braintrust.span_attributes#type": tool
  tool: ["braintrust.span_attributes#name", $name]
  arguments: [braintrust.input_json]
  result: [braintrust.output_json]

# Logfire's own instrumentations of OpenAI's client and of OpenAI Agents.
- name: logfire-openai@1
  tool_span:
    - logfire.msg_template: "Function: {name}"
  model_span:
    - response_data: "*"
  tool: [name]
  arguments: [input]
  result: [output]
  ends_cleanly_on: pauses
  requests: [response_data]

- name: logfire@1
  refines:
    - logfire.scrubbed: "*"
    - logfire.msg: "*"
    - $scope: pydantic-ai
  # It also replaces single values inside JSON.
  placeholders: ["*[Scrubbed due to *"]

- name: claude-code@1
  tool_span:
    - $name: claude_code.tool
  detail_span:
    - $name: [claude_code.tool.blocked_on_user, claude_code.tool.execution]
  agent_span:
    - $name: claude_code.interaction
  tool: [tool_name]
  call_id: [tool_use_id]
  arguments: [tool_input]
  outcomes:
    # An acceptance "by the user" can also be a matching rule, so it proves no person.
    - { when: { decision: reject, source: user_* }, outcome: denied, approved: false }
    - { when: { decision: reject }, outcome: denied }
    - { when: { success: false }, outcome: error }
    - { when: { $name: claude_code.tool.execution, success: true }, outcome: ok }

- name: gemini-cli@1
  tool_span:
    - gen_ai.operation.name: tool_call
  call_id: [gen_ai.tool.call_id]
  arguments: [gen_ai.input.messages]
  result: [gen_ai.output.messages]
  decisions:
    # `accept` covers rules as well as people, and a call that runs can be logged as `reject`.
    - event: gemini_cli.tool_call
      tool: [function_name]
      server: [mcp_server_name]
      answers:
        - { when: { error_type: policy_violation }, answer: blocked }
        - { when: { decision: reject, success: false }, answer: denied }

- name: mcp@1
  tool_span:
    - mcp.method.name: tools/call
    - { $name: [tools/call *, MCP send tools/call *], mcp.method.name: null }
  mcp: true
  # Some servers give these the attributes of a tool.
  refines:
    - mcp.method.name: tools/list
  not_a_call:
    - mcp.method.name: tools/list
  tool_after: ["tools/call ", "MCP send tools/call "]
  server: [fastmcp.server.name, mcp.server.name]
  outcomes:
    - { when: { "$result#resultType": input_required }, outcome: pending }
  failures:
    # The TypeScript SDK uses the code of invalid arguments for an invalid result too.
    - { when: { $error: ["*Output validation error*", "*tructured content*"] }, outcome: error }
    - { when: { $error: ["Input validation error*", "MCP error -32601*", "MCP error -32602*"] }, outcome: denied }
    # The client stopped waiting.
    - { when: { error.type: "-32001" }, outcome: unknown }
    - { when: { rpc.response.status_code: *not_run }, outcome: denied }
    - { when: { rpc.jsonrpc.error_code: *not_run }, outcome: denied }
    - { when: { error.type: *not_run }, outcome: denied }
  blind_spots:
    # From this version on, a round that ends in `input_required` leaves a span like that of a finished call.
    - when: { mcp.protocol.version: [2026-07*, 2026-08*, 2026-09*, 2026-1*, 2027*, 2028*, 2029*, 203*], $result: null }
      spot: pauses
    # The official SDKs report a missing tool and invalid arguments as they do a failure.
    - { when: { error.type: tool_error, $error: null, $result: null }, spot: refusals }

- name: gen-ai@1
  tool_span:
    - gen_ai.operation.name: execute_tool
    - { $name: [execute_tool, execute_tool *], gen_ai.operation.name: null }
    - { $name: running tool, gen_ai.tool.name: "*" }
    - { gen_ai.tool.name: "*", gen_ai.tool.call.arguments: "*", gen_ai.operation.name: null, mcp.method.name: null }
  agent_span:
    - gen_ai.operation.name: [invoke_agent, invoke_workflow]
    - { $name: [invoke_agent, invoke_agent *], gen_ai.operation.name: null }
  model_span:
    - gen_ai.operation.name: [chat, generate_content, text_completion]
  refines: [{}]
  tool: [gen_ai.tool.name]
  tool_after: ["execute_tool "]
  call_id: [gen_ai.tool.call.id]
  agent: [gen_ai.agent.name]
  conversation: [gen_ai.conversation.id]
  arguments: [gen_ai.tool.call.arguments]
  result: [gen_ai.tool.call.result]
  placeholders:
    - <not specified>
    - <elided>
    - <redacted>
    - "[Scrubbed due to *"
    - '"[Scrubbed due to *'
    - "[Filtered]"
    - '"[Filtered]"'
    - "[REDACTED]"
    - '"[REDACTED]"'
    - "[SECRET_DETECTED]"
    - "[Exceeds maximum size]"
    - "[withheld]"
  outcomes:
    # A tool that caught the exception and went on to a result has run.
    - when: { "exception > exception.type": &pauses ["*ApprovalRequired", "*CallDeferred", "*GraphInterrupt"], $result: null }
      outcome: pending
    - when: { "exception > exception.type": *pauses, $failed: true }
      outcome: pending
    - when: { error.type: *pauses }
      outcome: pending
    - { when: { "$result#isError": true }, outcome: error }
    - { when: { "$result#is_error": true }, outcome: error }
  failures:
    - { when: { "exception > exception.type": &cancellations ["*CancelledError", "*CanceledError", "*CancellationException", "*CanceledException", AbortError, KeyboardInterrupt, GeneratorExit] }, outcome: unknown }
    - { when: { error.type: *cancellations }, outcome: unknown }
    - { when: { error.type: [cancelled, canceled] }, outcome: unknown }
    - { when: { $error: [context canceled, context cancelled] }, outcome: unknown }
    # A text must name the call's own tool, so that a tool which failed on a call of its own is not taken to be refused.
    - when:
        "exception > exception.type": &tool_layer
          ["*NoSuchToolError", "*InvalidToolInputError", "*InvalidToolArgumentsError", "*ToolInputParsingException", "*ToolNotFoundException"]
        $error: null
      outcome: denied
    - { when: { error.type: *tool_layer, $error: null }, outcome: denied }
    - { when: { "exception > exception.type": *tool_layer, $error: "{tool}" }, outcome: denied }
    - { when: { error.type: *tool_layer, $error: "{tool}" }, outcome: denied }
    - when:
        $error:
          - "unknown tool {tool}"
          - "unknown tool: {tool}"
          - "unknown tool name: {tool}"
          - "unavailable tool {tool}"
          - "no such tool: {tool}"
          - "no such tool available: {tool}"
          - "no tool named {tool}"
          - "no ToolCallback found for tool name: {tool}"
          - "tool not found: {tool}"
          - "tool {tool} not found"
          - "function {tool} not found"
          - "function {tool} is not found"
          - "tool {tool} does not exist"
          - "tool {tool} disabled"
          - "tool {tool} is not allowed"
          - "{tool} is not a valid tool"
          - "validation error for {tool}"
          - "validation errors for {tool}"
          - "validation error for {tool}Arguments"
          - "validation errors for {tool}Arguments"
          - "validation error for call[{tool}]"
          - "validation errors for call[{tool}]"
          - "invalid arguments for {tool}"
          - "invalid arguments for tool {tool}"
          - "invalid input for tool {tool}"
          - "error invoking tool {tool} with kwargs"
          - "Received tool input did not match expected schema*"
      outcome: denied
  blind_spots:
    # A schema's error may be about the arguments, or about something that the tool parsed.
    - { when: { "exception > exception.type": ZodError }, spot: refusals }
  requests:
    - gen_ai.output.messages
    - "* > gen_ai.output.messages"
    - "gen_ai.choice > $body"
    - gen_ai.response.tool_calls
  requests_or_text: ["gen_ai.choice > message", gen_ai.completion]
  finish_reason:
    - gen_ai.response.finish_reasons
    - gen_ai.response.finish_reason
    - "* > gen_ai.response.finish_reasons"
    - "gen_ai.choice > finish_reason"
  offered_tools: [gen_ai.tool.definitions, "* > gen_ai.tool.definitions"]
  history: [gen_ai.input.messages]
  decisions:
    - event: gen_ai.tool.call.decision
      tool: [gen_ai.tool.name]
      call_id: [gen_ai.tool.call.id]
      answers:
        - { when: { gen_ai.tool.call.decision.outcome: deny }, answer: blocked }
        - { when: { gen_ai.tool.call.decision.outcome: allow }, answer: allowed }
        - { when: { gen_ai.tool.call.decision.outcome: require_approval }, answer: asked }

# Some instrumentations name the tool that a model asked for on the model's own span.
- name: tool-on-model-span@1
  refines:
    - { gen_ai.tool.name: "*", gen_ai.operation.name: [chat, generate_content, text_completion] }
  flat_requests:
    - { prefix: gen_ai.tool, tool: .name, call_id: .call.id }
