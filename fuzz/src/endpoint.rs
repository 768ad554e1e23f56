//! A server as a tower `Service`, with no socket.

use amphi::{HttpService, Server};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower_service::Service;

use crate::run;

/// The revision whose requests describe themselves.
pub const MODERN: &str = "2026-07-28";

/// A request whose id is 1.
pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// `request` with the `_meta` of a modern client that takes forms.
pub fn described(mut request: Value) -> Value {
    let meta = &mut request["params"]["_meta"];
    meta["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
    meta["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
    request
}

/// A service, and the headers to send to it.
#[derive(Clone)]
pub struct Endpoint {
    service: HttpService,
    headers: HeaderMap,
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
}

impl Endpoint {
    /// Starts `server`, for a client that takes no streams.
    pub fn start(server: Server) -> Self {
        let service = run(server.store("memory").into_service(([127, 0, 0, 1], 0).into()));
        Self { service: service.unwrap(), headers: HeaderMap::new() }
            .with("host", "localhost")
            .with("content-type", "application/json")
            .with("accept", "application/json")
    }

    /// The same, with one header set; `None` if no header can hold `value`.
    pub fn try_with(&self, name: &'static str, value: impl AsRef<[u8]>) -> Option<Self> {
        let mut endpoint = self.clone();
        endpoint.headers.insert(name, HeaderValue::from_bytes(value.as_ref()).ok()?);
        Some(endpoint)
    }

    /// The same, with one header set.
    pub fn with(&self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.try_with(name, value).unwrap()
    }

    /// The same, with the headers of a modern call of `tool`.
    pub fn calling(&self, tool: &str) -> Self {
        self.with("mcp-protocol-version", MODERN)
            .with("mcp-method", "tools/call")
            .with("mcp-name", tool)
    }

    /// Opens a session, and gives its id.
    pub fn session(&self, revision: &str) -> String {
        let client = json!({"name": "fuzz", "version": "1"});
        let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client});
        let reply = self.send(&request("initialize", params));
        reply.headers["mcp-session-id"].to_str().unwrap().into()
    }

    /// Posts a message.
    pub fn send(&self, message: &Value) -> Reply {
        self.post(message.to_string())
    }

    /// Posts any bytes.
    pub fn post(&self, body: impl Into<Bytes>) -> Reply {
        let mut request = Request::post("/").body(Full::new(body.into())).unwrap();
        *request.headers_mut() = self.headers.clone();
        run(async {
            let (head, body) = self.service.clone().call(request).await.unwrap().into_parts();
            let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            Reply { status: head.status.as_u16(), headers: head.headers, text }
        })
    }
}

impl Reply {
    /// The body, which must be JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }

    /// The code of its JSON-RPC error.
    pub fn code(&self) -> Option<i64> {
        self.json()["error"]["code"].as_i64()
    }

    /// What a tool said, or why it failed. The call must have been served.
    pub fn said(&self) -> Result<String, String> {
        let Value::Object(reply) = self.json() else { panic!("{self:?}") };
        // Older revisions refuse arguments with an error, and newer ones in a result.
        let Some(result) = reply.get("result") else {
            assert_eq!(reply["error"]["code"], -32602, "{self:?}");
            return Err(reply["error"]["message"].to_string());
        };
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{self:?}"));
        if result["isError"] == true { Err(text.into()) } else { Ok(text.into()) }
    }
}
