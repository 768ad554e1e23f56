//! Just enough of a client to drive any of the servers alike.

use std::{fmt::Display, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub const MODERN: &str = "2026-07-28";
pub const LEGACY: &str = "2025-11-25";

/// One HTTP/1.1 connection.
pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
    /// Of the last response.
    pub session: Option<String>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::new(), session: None })
    }

    /// Sends a request, and gives the body of its response, chunk marks and all.
    pub async fn send(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.send_and_answer(request, "", async |_| Ok(())).await
    }

    /// Like [`Self::send`]. On the way, `answer` gets each event that holds `cue`, if there is one.
    pub async fn send_and_answer(
        &mut self,
        request: &[u8],
        cue: &str,
        mut answer: impl AsyncFnMut(&[u8]) -> Result<()>,
    ) -> Result<&[u8]> {
        let (start, length) = self.head(request).await?;
        let mut seen = start;
        while length.map_or(!self.buffer[start - 2..].ends_with(b"\r\n0\r\n\r\n"), |it| {
            self.buffer.len() < start + it
        }) {
            while !cue.is_empty()
                && let Some(end) = memchr::memmem::find(&self.buffer[seen..], b"\n\n")
            {
                let event = &self.buffer[seen..seen + end];
                if holds(event, cue) {
                    answer(event).await?;
                }
                seen += end + 2;
            }
            self.fill().await?;
        }
        Ok(&self.buffer[start..])
    }

    /// Sends a request, and gives the `result` of its response.
    pub async fn result(&mut self, request: &[u8]) -> Result<Value> {
        let mut reply: Value = serde_json::from_slice(self.send(request).await?)?;
        ensure!(reply["result"].is_object(), "the server answered {reply}");
        Ok(reply["result"].take())
    }

    /// Sends a request whose response stays open, and reads until its next event.
    pub async fn open_stream(&mut self, request: &[u8]) -> Result<()> {
        self.start(request).await?;
        self.event().await
    }

    /// Sends a request, and reads only as far as the head of its response.
    pub async fn start(&mut self, request: &[u8]) -> Result<()> {
        self.head(request).await.map(drop)
    }

    pub async fn event(&mut self) -> Result<()> {
        self.until("data:").await
    }

    /// Reads a response that stays open, until `text` has come.
    pub async fn until(&mut self, text: &str) -> Result<()> {
        while !holds(&self.buffer, text) {
            self.fill().await?;
        }
        self.buffer.clear();
        Ok(())
    }

    /// How many bytes the last response had.
    pub fn received(&self) -> usize {
        self.buffer.len()
    }

    async fn head(&mut self, request: &[u8]) -> Result<(usize, Option<usize>)> {
        self.buffer.clear();
        self.stream.write_all(request).await?;
        loop {
            self.fill().await?;
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = response.parse(&self.buffer)? else { continue };
            ensure!(response.code < Some(300), "{}", String::from_utf8_lossy(&self.buffer));
            let header = |name: &str| {
                let found = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
                std::str::from_utf8(found?.value).ok()
            };
            self.session = header("mcp-session-id").map(Into::into);
            return Ok((start, header("content-length").and_then(|it| it.parse().ok())));
        }
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.reserve(self.buffer.len().max(2048));
        ensure!(
            self.stream.read_buf(&mut self.buffer).await? > 0,
            "the server closed the connection"
        );
        Ok(())
    }

    /// Opens a session, and gives its id.
    pub async fn initialize(&mut self) -> Result<String> {
        self.initialize_with(json!({})).await
    }

    /// The same, for a client with these capabilities.
    pub async fn initialize_with(&mut self, capabilities: Value) -> Result<String> {
        let mut hello = initialize();
        hello["params"]["capabilities"] = capabilities;
        self.send(&post("/mcp", "", &hello)).await?;
        let session = self.session.take().context("no session id")?;
        self.send(&in_session(
            &session,
            &json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        ))
        .await?;
        Ok(session)
    }
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

pub fn post(path: &str, headers: &str, body: &impl Display) -> Vec<u8> {
    let body = body.to_string();
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    request.into_bytes()
}

pub fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub fn call(tool: &str, arguments: Value) -> Value {
    message("tools/call", json!({"name": tool, "arguments": arguments}))
}

pub fn initialize() -> Value {
    let client = json!({"name": "bench", "version": "1"});
    message(
        "initialize",
        json!({"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client}),
    )
}

/// `message` as a modern client with these capabilities sends it.
pub fn described(mut message: Value, capabilities: Value) -> Value {
    let members = format!("{{{}}}", introduction(capabilities));
    let members: serde_json::Map<_, _> = serde_json::from_str(&members).unwrap_or_default();
    members.into_iter().for_each(|(key, value)| message["params"]["_meta"][key] = value);
    message
}

/// A POST of a message that is already [`described`].
pub fn modern(path: &str, more_headers: &str, message: &Value) -> Vec<u8> {
    let method = message["method"].as_str().unwrap_or_default();
    let name = ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str());
    post(path, &(mirrors(method, name.unwrap_or_default()) + more_headers), message)
}

/// The headers that repeat a modern request.
pub fn mirrors(method: &str, name: &str) -> String {
    let name = if name.is_empty() { String::new() } else { format!("Mcp-Name: {name}\r\n") };
    format!("MCP-Protocol-Version: {MODERN}\r\nMcp-Method: {method}\r\n{name}")
}

/// The members of a modern request's `_meta`.
pub fn introduction(capabilities: impl Display) -> String {
    const KEY: &str = "io.modelcontextprotocol";
    format!(
        r#""{KEY}/protocolVersion":"{MODERN}","{KEY}/clientInfo":{{"name":"bench","version":"1"}},"{KEY}/clientCapabilities":{capabilities}"#
    )
}

/// The GET that opens a session's own stream.
pub fn session_stream(session: &str) -> Vec<u8> {
    let headers = format!("MCP-Protocol-Version: {LEGACY}\r\nMcp-Session-Id: {session}\r\n");
    format!("GET /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: text/event-stream\r\n{headers}\r\n")
        .into()
}

pub fn in_session(session: &str, message: &impl Display) -> Vec<u8> {
    post(
        "/mcp",
        &format!("MCP-Protocol-Version: {LEGACY}\r\nMcp-Session-Id: {session}\r\n"),
        message,
    )
}
