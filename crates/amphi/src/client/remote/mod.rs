//! Servers outside this process: at a URL, or as a child.

mod child;
mod events;
pub(super) mod http;
pub(super) mod oauth;
mod probe;
mod sse;
mod target;

use std::sync::Arc;

use ::http::{HeaderMap, HeaderName, HeaderValue};
pub use oauth::OAuth;
pub use probe::Decision;
pub use target::{Command, Target};

use super::{Builder, Client, builder::Listener};
use crate::model::{Error, Result, quoted};

/// What a client is told that only remote servers need.
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) headers: HeaderMap,
    mistake: Option<Error>,
    oauth: Option<OAuth>,
    on_decision: Option<Listener<Decision>>,
    /// Shared by the clones of a builder.
    remembered: Arc<probe::Remembered>,
}

impl Client {
    /// Connects to a URL or starts a command line, in the newest revision that the server has.
    ///
    /// ```no_run
    /// # async fn run() -> amphi::Result<()> {
    /// let client = amphi::Client::connect("http://127.0.0.1:8000/mcp").await?;
    /// let sum = client.call("add", amphi::json!({"a": 1, "b": 2})).await?.text();
    /// # Ok(()) }
    /// ```
    pub async fn connect(target: impl TryInto<Target, Error: Into<Error>>) -> Result<Self> {
        Self::builder().connect(target).await
    }
}

impl Builder {
    /// Adds a header to every HTTP request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        match (HeaderName::try_from(name.trim()), HeaderValue::try_from(value.trim())) {
            (Ok(name), Ok(mut value)) => {
                value.set_sensitive(true);
                self.0.remote.headers.append(name, value);
            }
            _ => {
                self.0.remote.mistake = Some(Error::setup(format!(
                    "The header {} has a name or value that HTTP forbids",
                    quoted(name)
                )))
            }
        }
        self
    }

    /// Gets tokens this way when the server asks for one.
    pub fn oauth(mut self, oauth: OAuth) -> Self {
        self.0.remote.oauth = Some(oauth);
        self
    }

    /// Is told which revision was settled on, and why.
    pub fn on_decision(mut self, take: impl Fn(Decision) + Send + Sync + 'static) -> Self {
        self.0.remote.on_decision = Some(Arc::new(take));
        self
    }

    /// Connects to a [`Target`], or to the text of one. The server is probed as modern, unless the
    /// revision is pinned or this builder or a clone of it has found it to be legacy before.
    pub async fn connect(
        &self,
        target: impl TryInto<Target, Error: Into<Error>>,
    ) -> Result<Client> {
        let target = target.try_into().map_err(Into::into)?;
        self.0.remote.mistake.clone().map_or(Ok(()), Err)?;
        probe::connect(Arc::new(self.0.clone()), &target).await
    }
}

pub(super) use probe::{open_legacy, start};
