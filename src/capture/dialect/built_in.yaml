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
    - pydantic_ai.tool.deferral.name: "*"
    - tool_arguments: "*"
  arguments: [tool_arguments]
  result: [tool_response]
  outcomes:
    - { when: { pydantic_ai.tool.deferral.name: "*" }, outcome: pending }
  decisions:
    - event: pydantic_ai.approval.decision
      tool: [gen_ai.tool.name]
      call_id: [gen_ai.tool.call.id]
      answers:
        - { when: { pydantic_ai.approval.approved: true }, answer: approved }
        - { when: { pydantic_ai.approval.approved: false }, answer: denied }

- name: google-adk@1
  refines:
    - $scope: gcp.vertex.agent
    - gcp.vertex.agent.event_id: "*"
  not_a_call:
    - gen_ai.tool.name: (merged tools)
    - $name: execute_tool (merged)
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
  requests: [gcp.vertex.agent.llm_response]

- name: strands@1
  refines:
    - gen_ai.tool.status: "*"
    - "gen_ai.tool.message > content": "*"
  arguments: [gen_ai.tool.call.arguments, "gen_ai.tool.message > content"]
  result: [gen_ai.tool.call.result, "gen_ai.choice > message"]
  outcomes:
    - { when: { gen_ai.tool.status: error }, outcome: error }

- name: openai-agents@1
  refines:
    - $scope: "*openai_agents*"
  outcomes:
    # A pause for approval leaves a clean span without a result. So may a tool that returns nothing.
    - when: { gen_ai.tool.call.arguments: "*", $result: null, $failed: false }
      outcome: unknown
    - when: { openinference.span.kind: TOOL, input.value: "*", $result: null, $failed: false }
      outcome: unknown

- name: openinference@1
  tool_span:
    - openinference.span.kind: TOOL
  agent_span:
    - openinference.span.kind: AGENT
    - { openinference.span.kind: CHAIN, "metadata#lc_agent_name": "*" }
  refines:
    - openinference.span.kind: LLM
  tool: [tool.name, $name]
  call_id: [tool.id, tool_call.id, "metadata#lc_tool_call_id", "output.value#data/tool_call_id"]
  agent: [agent.name, "metadata#lc_agent_name"]
  conversation: [session.id]
  arguments: [input.value]
  result: [output.value]
  placeholders: [__REDACTED__]
  outcomes:
    - { when: { "$result#data/status": error, "$result#type": tool }, outcome: error }
  flat_requests:
    - { prefix: llm.output_messages., tool: .tool_call.function.name, call_id: .tool_call.id }

- name: openllmetry@1
  tool_span:
    - traceloop.span.kind: tool
  agent_span:
    - traceloop.span.kind: agent
  refines:
    - llm.request.type: "*"
  tool: [gen_ai.tool.name, traceloop.entity.name]
  call_id: [gen_ai.tool.call.id, traceloop.association.properties.lc_tool_call_id]
  agent: [gen_ai.agent.name, traceloop.association.properties.lc_agent_name]
  arguments: [gen_ai.tool.call.arguments, traceloop.entity.input]
  result: [gen_ai.tool.call.result, traceloop.entity.output]
  outcomes:
    - { when: { "$result#output/kwargs/status": error }, outcome: error }
  flat_requests:
    - { prefix: gen_ai.completion., tool: .name, call_id: .id }

- name: vercel-ai@1
  tool_span:
    - ai.operationId: ai.toolCall
  agent_span:
    - ai.operationId: [ai.generateText, ai.streamText]
  refines:
    - ai.operationId: "*"
  tool: [ai.toolCall.name]
  call_id: [ai.toolCall.id]
  agent: [ai.telemetry.functionId]
  arguments: [ai.toolCall.args, ai.toolCall.input]
  result: [ai.toolCall.result, ai.toolCall.output]
  requests: [ai.response.toolCalls]
  history: [ai.prompt]

- name: mastra@1
  refines:
    - mastra.span.type: "*"
  outcomes:
    - { when: { "$result#error": true }, outcome: error }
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
  refines:
    - spring.ai.tool.definition.name: "*"
  tool: [spring.ai.tool.definition.name]
  call_id: [spring.ai.tool.call.id]
  arguments: [spring.ai.tool.call.arguments]
  result: [spring.ai.tool.call.result]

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

- name: envoy-ai-gateway@1
  tool_span:
    - { $name: CallTool, mcp.tool.name: "*" }
  refines:
    - mcp.tool.name: "*"
    - "* > mcp.backend.name": "*"
  tool: [mcp.tool.name]
  server: ["* > mcp.backend.name"]

- name: claude-code@1
  tool_span:
    - $name: claude_code.tool
  detail_span:
    - $name: [claude_code.tool.blocked_on_user, claude_code.tool.execution]
  agent_span:
    - $name: claude_code.interaction
  tool: [tool_name]
  call_id: [tool_use_id]
  conversation: [session.id]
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
  tool_after: ["tools/call ", "MCP send tools/call "]
  server: [fastmcp.server.name, mcp.server.name]

- name: gen-ai@1
  tool_span:
    - gen_ai.operation.name: execute_tool
    - { $name: [execute_tool, execute_tool *], gen_ai.operation.name: null }
    - { $name: running tool, gen_ai.tool.name: "*" }
    - { gen_ai.tool.name: "*", gen_ai.tool.call.arguments: "*", gen_ai.operation.name: null, mcp.method.name: null }
  agent_span:
    - gen_ai.operation.name: [invoke_agent, invoke_workflow]
    - { $name: [invoke_agent, invoke_agent *], gen_ai.operation.name: null }
  refines: [{}]
  tool: [gen_ai.tool.name]
  tool_after: ["execute_tool "]
  call_id: [gen_ai.tool.call.id]
  agent: [gen_ai.agent.name]
  conversation: [gen_ai.conversation.id]
  arguments: [gen_ai.tool.call.arguments]
  result: [gen_ai.tool.call.result]
  placeholders: [<not specified>, <elided>]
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
  requests:
    - gen_ai.output.messages
    - "* > gen_ai.output.messages"
    - "gen_ai.choice > message"
    - "gen_ai.choice > $body"
  history: [gen_ai.input.messages]
  decisions:
    - event: gen_ai.tool.call.decision
      tool: [gen_ai.tool.name]
      call_id: [gen_ai.tool.call.id]
      answers:
        - { when: { gen_ai.tool.call.decision.outcome: deny }, answer: denied }
        - { when: { gen_ai.tool.call.decision.outcome: allow }, answer: allowed }
        - { when: { gen_ai.tool.call.decision.outcome: require_approval }, answer: asked }
