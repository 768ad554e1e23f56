//! A client for both versions of HTTP that shows refusals, and reads only when it is told to.

use std::{
    fmt,
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::wire;

/// How many requests have been sent, by all clients.
pub static SENT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub enum Http {
    One,
    Two,
}

impl Http {
    pub const BOTH: [Self; 2] = [Self::One, Self::Two];
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::One) { "HTTP/1.1" } else { "HTTP/2" })
    }
}

pub struct Client {
    sender: Sender,
    pub path: String,
    pub session: Option<String>,
}

enum Sender {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    pub async fn open(address: SocketAddr, http: Http) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let io = TokioIo::new(stream);
        Ok(Self::on(match http {
            Http::One => {
                let (sender, connection) = http1::handshake(io).await?;
                tokio::spawn(connection);
                Sender::One(sender)
            }
            Http::Two => {
                let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
                tokio::spawn(connection);
                Sender::Two(sender)
            }
        }))
    }

    fn on(sender: Sender) -> Self {
        Self { sender, path: "/mcp".into(), session: None }
    }

    /// Another client on the same connection, if that is HTTP/2.
    pub fn share(&self) -> Option<Self> {
        let Sender::Two(sender) = &self.sender else { return None };
        Some(Self::on(Sender::Two(sender.clone())))
    }

    pub async fn send(
        &mut self,
        method: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Reply> {
        SENT.fetch_add(1, Ordering::Relaxed);
        let usual = [
            ("host", "127.0.0.1"),
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
        ];
        let session = self.session.as_deref().map(|session| ("mcp-session-id", session));
        let headers = usual.iter().chain(&session).chain(headers);
        let request = headers.fold(Request::builder().method(method), |request, (name, value)| {
            request.header(*name, *value)
        });
        let response = match &mut self.sender {
            Sender::One(sender) => {
                sender.ready().await?;
                sender.send_request(request.uri(&self.path).body(body.into())?).await?
            }
            Sender::Two(sender) => {
                let url = format!("http://127.0.0.1{}", self.path);
                sender.send_request(request.uri(url).body(body.into())?).await?
            }
        };
        Ok(Reply { status: response.status().as_u16(), response, buffer: BytesMut::new() })
    }

    pub async fn get(&mut self) -> Result<Reply> {
        self.send("GET", &[], Bytes::new()).await
    }

    /// Sends a legacy message.
    pub async fn post(&mut self, message: &Value) -> Result<Reply> {
        self.send("POST", &[], message.to_string().into()).await
    }

    /// Sends a request as a modern client that takes forms and tasks.
    pub async fn modern(&mut self, message: &Value) -> Result<Reply> {
        let name = ["name", "uri", "taskId"].iter().find_map(|it| message["params"][it].as_str());
        let method = message["method"].as_str().context("no method")?;
        let mut headers = vec![("mcp-protocol-version", wire::MODERN), ("mcp-method", method)];
        headers.extend(name.map(|name| ("mcp-name", name)));
        let able = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
        self.send("POST", &headers, wire::described(message.clone(), able).to_string().into()).await
    }

    /// Opens a session, and goes on in it.
    pub async fn initialize(&mut self, version: &str) -> Result<()> {
        let reply = self.post(&initialize(version)).await?;
        self.session = Some(reply.header("mcp-session-id").context("no session id")?.into());
        same(&reply.result().await?["protocolVersion"], version)
    }

    pub async fn end_session(&mut self) -> Result<()> {
        self.send("DELETE", &[], Bytes::new()).await?.has_status(200).await
    }

    /// Has the server add, in the client's era, and checks the sum.
    pub async fn add(&mut self, a: u64, b: u64) -> Result<()> {
        let call = wire::call("add", json!({"a": a, "b": b}));
        let reply =
            if self.session.is_some() { self.post(&call).await } else { self.modern(&call).await };
        reply?.says(&(a + b).to_string()).await
    }

    /// Opens a modern stream for changes of the tools.
    pub async fn listen(&mut self) -> Result<Reply> {
        let wanted = json!({"notifications": {"toolsListChanged": true}});
        self.modern(&wire::message("subscriptions/listen", wanted)).await
    }
}

/// From a client that takes forms.
pub fn initialize(version: &str) -> Value {
    let mut message = wire::initialize();
    message["params"]["protocolVersion"] = version.into();
    message["params"]["capabilities"] = json!({"elicitation": {}});
    message
}

pub fn same(found: &Value, expected: &str) -> Result<()> {
    ensure!(found == expected, "{:.300} where {expected:.300} was due", found.to_string());
    Ok(())
}

pub struct Reply {
    pub status: u16,
    response: Response<Incoming>,
    buffer: BytesMut,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// All that is left of the body.
    pub async fn bytes(mut self) -> Result<BytesMut> {
        while self.fill().await? {}
        Ok(self.buffer)
    }

    async fn fill(&mut self) -> Result<bool> {
        let Some(frame) = self.response.frame().await.transpose()? else { return Ok(false) };
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }

    /// The data of the stream's next event; `None` at its end.
    pub async fn data(&mut self) -> Result<Option<String>> {
        let mut searched = 0;
        loop {
            let Some(end) = memchr::memchr(b'\n', &self.buffer[searched..]) else {
                searched = self.buffer.len();
                if self.fill().await? { continue } else { return Ok(None) }
            };
            let line = self.buffer.split_to(std::mem::take(&mut searched) + end);
            self.buffer.advance(1);
            if let Some(data) = line.strip_prefix(b"data: ").filter(|data| !data.is_empty()) {
                return Ok(Some(String::from_utf8(data.into())?));
            }
        }
    }

    pub async fn message(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.data().await?.context("the stream ended")?)?)
    }

    /// Reads on to a notification or request of this method.
    pub async fn until(&mut self, method: &str) -> Result<Value> {
        loop {
            let message = self.message().await?;
            ensure!(message["method"].is_string(), "{message} came before {method}");
            if message["method"] == method {
                return Ok(message);
            }
        }
    }

    /// The last message, whether the reply is a stream or not.
    pub async fn last(mut self) -> Result<Value> {
        if self.header("content-type") != Some("text/event-stream") {
            return Ok(serde_json::from_slice(&self.bytes().await?)?);
        }
        let mut last = None;
        while let Some(data) = self.data().await? {
            last = Some(data);
        }
        Ok(serde_json::from_str(&last.context("the stream ended with no reply")?)?)
    }

    pub async fn result(self) -> Result<Value> {
        let mut reply = self.last().await?;
        ensure!(reply["id"] == 1 && reply["result"].is_object(), "the server answered {reply}");
        Ok(reply["result"].take())
    }

    /// Checks the text of a tool's result.
    pub async fn says(self, text: &str) -> Result<()> {
        same(&self.result().await?["content"][0]["text"], text)
    }

    pub async fn has_status(self, status: u16) -> Result<()> {
        let (found, body) = (self.status, self.bytes().await?);
        ensure!(
            found == status,
            "{found} where {status} was due: {:.300}",
            String::from_utf8_lossy(&body)
        );
        Ok(())
    }

    /// The reply, unless it is a refusal that says when to come back. Anything else is a fault.
    pub async fn unless_shed(self) -> Result<Option<Self>> {
        match (self.status, self.header("retry-after")) {
            (200, _) => Ok(Some(self)),
            (429 | 503, Some(_)) => {
                let refusal = self.last().await?;
                ensure!(refusal["error"]["message"].is_string(), "a refusal was {refusal}");
                Ok(None)
            }
            (status, _) => bail!("{status}: {}", self.last().await?),
        }
    }
}
