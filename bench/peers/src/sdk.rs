//! The official SDK, set up for speed: JSON replies where it offers them (legacy sessions always
//! get SSE), no priming events or replay cache, its service mounted straight on hyper,
//! non-blocking pipes on stdio, and no log subscriber.

use std::{sync::Arc, time::Duration};

use hyper_util::service::TowerToHyperService;
use rmcp::{
    ErrorData, ServerHandler, ServiceExt,
    model::{JsonObject, Tool},
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, io::stdio_pipes,
        streamable_http_server::session::local::LocalSessionManager,
    },
};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Borrowed strings and a shared schema make a `Tool` cheap to clone.
pub fn tool(it: crate::Definition) -> Tool {
    let Value::Object(schema) = it.input_schema else { panic!("schema of {}", it.name) };
    Tool::new(&*it.name.leak(), &*it.description.leak(), schema)
}

pub fn parse<T: DeserializeOwned>(arguments: Option<JsonObject>) -> Result<T, ErrorData> {
    serde_json::from_value(Value::Object(arguments.unwrap_or_default()))
        .map_err(|error| ErrorData::invalid_params(error.to_string(), None))
}

/// Serves stdio, or with `--http` that address.
pub async fn serve<S: ServerHandler>(server: fn() -> S) {
    let Some(address) = crate::option("--http") else {
        let running = server().serve(stdio_pipes()).await.expect("start");
        running.waiting().await.expect("stop");
        return;
    };
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.sse_retry = None;
    sessions.session_config.completed_cache_ttl = Duration::ZERO;
    let config =
        StreamableHttpServerConfig::default().with_json_response(true).with_sse_retry(None);
    let service = StreamableHttpService::new(move || Ok(server()), Arc::new(sessions), config);
    crate::serve(address, TowerToHyperService::new(service)).await;
}
