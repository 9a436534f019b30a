//! The operations as MCP tools, over streamable HTTP. It keeps no sessions, so any replica can answer.

use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use hyper::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

use super::tools::Operation;
use super::{Api, OPENAPI, Problem, read_body};

/// Each tool is described once, in the OpenAPI document.
static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let document: Value = serde_json::from_str(OPENAPI).unwrap_or_default();
    let tool = |operation: Operation| {
        let route = &document["paths"][format!("/api/trust/{}", operation.name())]["post"];
        let schema = route["requestBody"]["content"]["application/json"]["schema"].as_object().cloned();
        let description = route["description"].as_str().unwrap_or_default().to_owned();
        let hints = ToolAnnotations::new().read_only(operation != Operation::Record).destructive(false);
        Tool::new(operation.name(), description, schema.unwrap_or_default()).with_annotations(hints)
    };
    Operation::ALL.map(tool).into()
});

struct Tools(Arc<Api>);

pub(super) async fn handle(State(api): State<Arc<Api>>, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, Body::from(read_body(body).await?));
    // The guard has checked `Host` and `Origin`, as for every route.
    let settings = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let tools = move || Ok(Tools(api.clone()));
    let service = StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), settings);
    Ok(service.handle(request).await.map(Body::new))
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("spanseal", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let operation = Operation::ALL.into_iter().find(|operation| operation.name() == request.name);
        let operation = operation.ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let headers = context.extensions.get::<Parts>().map(|head| head.headers.clone()).unwrap_or_default();
        let arguments = Value::from(request.arguments.unwrap_or_default()).to_string();
        let result = match operation.call(&self.0, &headers, arguments.as_bytes()).await {
            Ok(text) => CallToolResult::structured(serde_json::from_str(&text).unwrap_or_default()),
            Err(problem) => CallToolResult::error(vec![ContentBlock::text(problem.message)]),
        };
        Ok(result.into())
    }
}
