use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use crate::{
    model::{
        Answer, Capability, ClientCapabilities, Error, ErrorKind, Implementation, Json, Log,
        LogLevel, Meta, Question, Result,
    },
    wire::Revision,
};

pub(super) type Answerer = Arc<dyn Fn(Question) -> BoxFuture<'static, Answer> + Send + Sync>;
pub(super) type Listener<T> = Arc<dyn Fn(T) + Send + Sync>;

/// The description of a [`Client`](super::Client), which ends in a connection.
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until it connects"]
pub struct Builder(pub(super) Options);

#[derive(Clone)]
pub(super) struct Options {
    pub(super) info: Implementation,
    pub(super) revision: Option<Revision>,
    pub(super) capabilities: ClientCapabilities,
    pub(super) extensions: Meta,
    pub(super) on_question: Option<Answerer>,
    pub(super) on_log: Option<Listener<Log>>,
    pub(super) log_level: Option<LogLevel>,
    pub(super) timeout: Duration,
    pub(super) time_limit: Duration,
    pub(super) message_size: usize,
    #[cfg(feature = "client")]
    pub(super) remote: super::remote::Settings,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            info: Implementation::new("amphi", env!("CARGO_PKG_VERSION")),
            revision: None,
            capabilities: [Capability::Tasks].into_iter().collect(),
            extensions: Meta::default(),
            on_question: None,
            on_log: None,
            log_level: None,
            timeout: Duration::from_secs(60),
            time_limit: Duration::from_hours(1),
            message_size: 64 << 20,
            #[cfg(feature = "client")]
            remote: <_>::default(),
        }
    }
}

impl Options {
    /// Who answers `question`, if the client declared that it could. Context that it cannot add is
    /// taken out, as a client is free to ignore that wish.
    pub(super) fn answerer(
        &self,
        own: Option<Answerer>,
        question: &mut Question,
    ) -> Result<Answerer> {
        use Capability::*;
        let has = |capability| self.capabilities.has(capability);
        if let Question::Sample(request) = question {
            request.include_context.take_if(|_| !has(SamplingContext));
        }
        let missing = question.needs().find(|needed| !has(*needed));
        let has_method = match missing {
            Some(Forms | Urls) => has(Forms) || has(Urls),
            other => other == Some(SamplingTools),
        };
        let kind = if has_method { ErrorKind::InvalidParams } else { ErrorKind::UnknownMethod };
        let answerer = own.or_else(|| self.on_question.clone()).filter(|_| missing.is_none());
        answerer.ok_or_else(|| {
            let needs =
                missing.map(|it| format!(", as it needs `{}`", it.name())).unwrap_or_default();
            Error::new(
                kind,
                format!("The server asked a question that this client cannot answer{needs}"),
            )
        })
    }
}

impl Builder {
    /// Sets the name and the version that the client gives.
    pub fn info(mut self, info: Implementation) -> Self {
        self.0.info = info;
        self
    }

    /// Speaks this revision or fails, with no probe.
    pub fn revision(mut self, revision: Revision) -> Self {
        self.0.revision = Some(revision);
        self
    }

    /// Answers the server's questions, in whichever way its revision asks them. `capabilities`
    /// are the kinds that `answer` can take.
    pub fn on_question<F>(
        mut self,
        capabilities: impl IntoIterator<Item = Capability>,
        answer: impl Fn(Question) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.0.capabilities =
            capabilities.into_iter().fold(self.0.capabilities, ClientCapabilities::with);
        self.0.on_question = Some(Arc::new(move |question| Box::pin(answer(question))));
        self
    }

    /// Asks for log messages of `level` and above, and takes them.
    pub fn on_log(mut self, level: LogLevel, take: impl Fn(Log) + Send + Sync + 'static) -> Self {
        self.0.log_level = Some(level);
        self.0.on_log = Some(Arc::new(take));
        self
    }

    /// Takes no tasks, so that each call is answered within itself.
    pub fn without_tasks(mut self) -> Self {
        self.0.capabilities = self.0.capabilities.without(Capability::Tasks);
        self
    }

    /// Says that it shows [apps](crate::App).
    pub fn with_apps(mut self) -> Self {
        self.0.capabilities = self.0.capabilities.with(Capability::Apps);
        self
    }

    /// Declares an extension, with its settings, where the revision has a place for that.
    pub fn extension(mut self, name: impl Into<String>, settings: impl Into<Json>) -> Self {
        self.0.extensions.insert(name, settings);
        self
    }

    /// Sets how long the server may be silent about a request. Progress starts the wait anew, and
    /// it does not run while a question is being answered. The default is 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Sets how long a request may take however much progress it shows, or its timeout if that is
    /// longer. It does not count the wait for a task or for an answer. The default is an hour.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.0.time_limit = limit;
        self
    }

    /// Sets the size in bytes of the largest message that is read. The default is 64 MiB.
    pub fn message_size(mut self, bytes: usize) -> Self {
        self.0.message_size = bytes;
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("revision", &self.0.revision).finish_non_exhaustive()
    }
}
