use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Capability, Json};

/// How far down a chain of sources to look.
const MAX_SOURCES: usize = 16;

/// A result whose error is an amphi [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the caller.
///
/// Any standard error converts into one of kind [`Failed`](ErrorKind::Failed), so `?` works in
/// handlers. For that reason this type does not itself implement [`std::error::Error`]; it
/// converts into a `Box` of one. [`wrap`](Self::wrap) takes the errors that `?` does not.
///
/// The caller gets the message alone. `Debug` adds the sources of a converted error, for your logs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Inner>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Inner {
    kind: ErrorKind,
    message: String,
    data: Option<Json>,
    /// The messages of its sources. They may be private, so they stay in this process.
    #[serde(skip)]
    sources: Vec<String>,
}

/// The cause of an [`Error`]. Each revision has its own code for a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The handler could not do what was asked. From a tool, the model gets to read why.
    Failed,
    /// The user said no to a question, dismissed it, or did not answer in time.
    Declined,
    /// A [`once`](crate::Flow::once) was cut off, and may or may not have taken effect.
    OutcomeUnknown,
    /// The time allowed ran out.
    Timeout,
    /// The work was cancelled.
    Cancelled,
    /// The arguments of a tool or prompt do not fit its schema.
    InvalidArguments,
    /// Some other parameter is missing or wrong.
    InvalidParams,
    /// The message is JSON, but not a request that can be served.
    InvalidRequest,
    /// The message is not JSON.
    Parse,
    /// No such method.
    UnknownMethod,
    /// No such tool, prompt or task.
    NotFound,
    /// No such resource.
    ResourceNotFound,
    /// The client, or its revision, lacks something that the handler needs.
    MissingCapability(Capability),
    /// An HTTP header is missing or contradicts the body.
    HeaderMismatch,
    /// The protocol revision is not served.
    UnsupportedVersion,
    /// The session has ended or never existed.
    SessionEnded,
    /// Credentials are missing, expired or wrong.
    Unauthorized,
    /// The caller lacks a scope.
    Forbidden,
    /// The caller has used up a rate limit.
    RateLimited,
    /// The server is at one of its limits. Nothing ran, and a later try may work.
    Overloaded,
    /// Something that the server depends on is down. A later try may work.
    Unavailable,
    /// A fault in the server, such as a panic.
    Internal,
    /// The server or client is defined or configured wrongly.
    Setup,
    /// The connection to a server failed.
    Transport,
    /// A JSON-RPC error with this code.
    Other(i64),
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Inner { kind, message: message.into(), data: None, sources: Vec::new() }))
    }

    /// The handler could not do what was asked.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// The arguments break a rule that the schema cannot state.
    pub fn invalid_arguments(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArguments, message)
    }

    /// Something that the handler depends on is down, and a later try may work. A
    /// [`step`](crate::Flow::step) does not record this, and a task that ends in it runs again.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message).passing()
    }

    /// Converts what `?` cannot: a boxed error, `anyhow`'s or a string. It is of kind
    /// [`Failed`](ErrorKind::Failed), unless it is one of these that was boxed.
    ///
    /// ```
    /// fn port() -> Result<u16, Box<dyn std::error::Error + Send + Sync>> {
    ///     Ok("eighty".parse()?)
    /// }
    ///
    /// let error = port().map_err(amphi::Error::wrap).unwrap_err();
    /// assert_eq!(error.message(), "invalid digit found in string");
    /// ```
    pub fn wrap(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let other = match error.into().downcast::<Standard>() {
            Ok(ours) => return ours.0,
            Err(other) => other,
        };
        let mut error = Self::failed(other.to_string());
        let sources = std::iter::successors(other.source(), |source| source.source());
        error.0.sources = sources.take(MAX_SOURCES).map(ToString::to_string).collect();
        error
    }

    /// There is no resource at `uri`.
    pub fn resource_not_found(uri: &str) -> Self {
        Self::new(ErrorKind::ResourceNotFound, format!("Resource not found: {}", quoted(uri)))
            .with_data(Json::object([("uri", Json::string(&uri[..uri.floor_char_boundary(8192)]))]))
    }

    /// Attaches details for programs to read.
    #[must_use]
    pub fn with_data(mut self, data: impl Into<Json>) -> Self {
        self.0.data = Some(data.into());
        self
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The words for the caller.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The details for programs.
    pub fn data(&self) -> Option<&Json> {
        self.0.data.as_ref()
    }

    /// Whether a later try may work, as far as the error says.
    pub(crate) fn is_passing(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), Unavailable | Overloaded | RateLimited)
            || self
                .data()
                .and_then(|data| data.member("retryable"))
                .is_some_and(|it| it.as_str() == "true")
    }

    /// Marks the error as one after which a later try may work.
    pub(crate) fn passing(self) -> Self {
        self.with_data(Json::literal(r#"{"retryable":true}"#))
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// What a panic said may be private, so it goes only to the panic hook.
    pub(crate) fn panicked() -> Self {
        Self::internal("Internal error: the handler panicked")
    }

    pub(crate) fn too_many_rounds(limit: u32) -> Self {
        Self::new(ErrorKind::Declined, format!("Gave up after {limit} rounds of questions"))
    }

    pub(crate) fn setup(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidParams, message)
    }

    pub(crate) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn unknown(what: &str, name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("Unknown {what}: {}", quoted(name)))
    }

    pub(crate) fn missing(capability: Capability) -> Self {
        let message = format!(
            "This needs the client capability `{}`, which the client did not declare, or which \
             its revision of MCP lacks",
            capability.name()
        );
        Self::new(ErrorKind::MissingCapability(capability), message)
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::wrap(error)
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        Box::new(Standard(error))
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        Box::new(Standard(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints the error that it returns with `Debug`, so this is for people too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        self.0.sources.iter().try_for_each(|source| write!(f, ": {source}"))?;
        write!(f, " ({:?})", self.0.kind)
    }
}

struct Standard(Error);

impl fmt::Debug for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl std::error::Error for Standard {}

/// Outside text as it goes into a message: quoted, shortened, control characters escaped.
pub(crate) fn quoted(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(200)];
    format!("{kept:?}{}", if kept.len() < text.len() { "…" } else { "" })
}
