//! What the fixture servers share: the allocator, their flags, and two tools.

#[cfg(doctest)]
mod manual;
#[path = "../../../bench/peers/src/work.rs"]
#[expect(missing_docs, reason = "sample data")]
pub mod work;

use std::{fs::File, io::Write, path::PathBuf, sync::Arc};

use amphi::{Error, Json, Result, Revision, Server, auth::Issuer};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A PNG of one pixel.
pub const PIXEL: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9b\x55\
    \0\0\0\nIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82";

/// A WAV of two silent samples.
pub const SILENCE: &[u8] = b"RIFF\x26\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\
    \x01\0\x08\0data\x02\0\0\0\x80\x80";

/// Serves stdio, or with --http the endpoint /mcp.
#[derive(Parser)]
pub struct Flags {
    /// Listen on this address
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Serve only these revisions
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    revisions: Vec<Revision>,
    /// `sqlite:PATH`, `postgres://…` or `memory`
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Append a line to this file for each side effect
    #[arg(long, value_name = "FILE")]
    effects: Option<PathBuf>,
    /// Require this issuer's tokens
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Serve the status page, /metrics, /healthz and /readyz there
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

impl Flags {
    /// Serves `server` as the flags say.
    pub async fn serve(self, mut server: Server) -> Result<()> {
        let open = |path| File::options().create(true).append(true).open(path).map(Arc::new);
        server = server.state(Effects(self.effects.map(open).transpose()?));
        if !self.revisions.is_empty() {
            server = server.revisions(self.revisions);
        }
        if let Some(store) = &self.store {
            server = server.store(store);
        }
        if let Some(issuer) = self.issuer {
            server = server.auth(Issuer::new(issuer));
        }
        if let Some(address) = self.admin {
            server = server.admin(address);
        }
        match self.http {
            Some(address) => server.serve_http(address).await,
            None => server.serve_stdio().await,
        }
    }
}

/// Where side effects are written down.
#[derive(Clone)]
pub struct Effects(Option<Arc<File>>);

impl Effects {
    /// Appends `line`, in one write.
    pub async fn record(&self, line: String) -> Result<()> {
        let Some(file) = self.0.clone() else { return Ok(()) };
        Ok(tokio::task::spawn_blocking(move || (&*file).write_all((line + "\n").as_bytes()))
            .await??)
    }
}

/// Add two integers.
#[amphi::tool]
pub async fn add(a: i64, b: i64) -> Result<i64> {
    a.checked_add(b).ok_or_else(|| Error::failed("The sum does not fit in 64 bits"))
}

/// Return the text unchanged.
#[amphi::tool]
pub async fn echo(text: String) -> String {
    text
}

/// A tool that is there to be listed.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The schema of its arguments.
    pub input_schema: Json,
}

/// The 100 tools that the benchmark's peers have too.
pub fn definitions() -> Result<Vec<Definition>> {
    Ok(serde_json::from_str(include_str!("../../../bench/peers/tools.json"))?)
}
