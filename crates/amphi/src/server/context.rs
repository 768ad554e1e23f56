use std::{
    any::Any,
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use http::HeaderMap;
use tokio::time::Instant;

use super::{Catalog, Host, Router, outbox::Outbox};
use crate::{
    flow::Flow,
    model::{
        Capability, ClientCapabilities, Json, Log, LogLevel, Notice, Peer, Principal, Progress,
    },
};

/// Each status of a task is a write to the store, so progress sets one no more often than this.
const STATUS_EVERY: Duration = Duration::from_secs(1);

/// A handler's view of its call: who is calling, and the way back to them.
///
/// Take it as a parameter. Clones share the call, and may move to other tasks.
///
/// ```
/// use amphi::{Context, model::Progress};
///
/// /// Counts to three.
/// #[amphi::tool]
/// async fn count(cx: Context) {
///     for done in 1..=3 {
///         cx.progress(Progress::new(done).of(3)).await;
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) call: Arc<CallState>,
    scope: Option<Arc<Scope>>,
}

/// One request, or one run of a task.
pub(crate) struct CallState {
    pub(crate) host: Arc<Host>,
    pub(crate) mode: Mode,
    pub(crate) principal: Principal,
    pub(crate) peer: Peer,
    pub(crate) headers: HeaderMap,
    /// The whole request, for its `_meta`.
    pub(crate) request: Option<Json>,
    /// The least level that the client wants, if it wants any.
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) wants_progress: bool,
    /// The client takes a task in place of a result.
    pub(crate) may_detach: AtomicBool,
    /// Its scopes and headers have been checked, so no refusal is to come.
    pub(crate) admitted: AtomicBool,
    /// For telemetry: the labels of its revision and era, what it is for, and whether its `_meta`
    /// has a trace context.
    pub(crate) spoken: Option<(&'static str, &'static str)>,
    pub(crate) target: OnceLock<String>,
    pub(crate) traced: bool,
    pub(crate) outbox: Outbox,
}

/// How a call waits for an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It stays open.
    Session,
    /// It ends, and the client sends it again.
    Stateless,
    /// It is put away in the store.
    Task,
}

/// Where in a tree of mounted servers a handler is, and what it was matched by.
struct Scope {
    router: Option<Arc<Router>>,
    uri: Option<String>,
    outer: Option<Arc<Scope>>,
}

impl CallState {
    /// A call that comes with no request.
    pub(crate) fn bare(host: Arc<Host>, mode: Mode, principal: Principal, peer: Peer) -> Self {
        Self {
            host,
            mode,
            principal,
            peer,
            headers: HeaderMap::new(),
            request: None,
            log_level: None,
            wants_progress: false,
            may_detach: false.into(),
            admitted: false.into(),
            spoken: None,
            target: OnceLock::new(),
            traced: false,
            outbox: Outbox::default(),
        }
    }
}

impl From<CallState> for Context {
    fn from(call: CallState) -> Self {
        Self { call: Arc::new(call), scope: None }
    }
}

impl Context {
    /// Who is calling.
    pub fn principal(&self) -> &Principal {
        &self.call.principal
    }

    /// The name that the client gives itself. Nothing vouches for it.
    pub fn client_name(&self) -> Option<Cow<'_, str>> {
        self.call.peer.name.as_ref()?.text()
    }

    /// Whether the client can do this.
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities().has(capability)
    }

    /// All that the client can do.
    pub fn capabilities(&self) -> ClientCapabilities {
        self.call.peer.capabilities
    }

    /// The HTTP headers of the request. There are none on stdio, or in a task.
    pub fn headers(&self) -> &HeaderMap {
        &self.call.headers
    }

    /// One value of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<Json> {
        self.call.request.as_ref()?.member("params")?.member("_meta")?.member(key)
    }

    /// In the handler of a resource, the URI that is being read.
    pub fn uri(&self) -> Option<&str> {
        self.scopes().find_map(|scope| scope.uri.as_deref())
    }

    /// Whether this run is a task's, with no request behind it.
    pub fn is_task(&self) -> bool {
        self.call.mode == Mode::Task
    }

    /// Whether this run is a task's, or the client would take one for this call.
    pub fn takes_task(&self) -> bool {
        self.is_task() || self.call.may_detach.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// The value of this type that [`Server::state`](crate::Server::state) was given.
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.routers().find_map(|router| router.state())
    }

    /// The server's catalog, to change it or to announce a change.
    pub fn catalog(&self) -> &Catalog {
        &self.router().catalog
    }

    /// Reports progress, if the client asked for it. A report that is no further than the last
    /// is dropped. Waits while the client is slow to read.
    ///
    /// In a task it becomes the [status message](crate::Flow::status), at most once a second.
    pub async fn progress(&self, progress: Progress) {
        let wanted = (self.call.wants_progress || self.is_task()) && progress.done.is_finite() && {
            let mut shared = self.call.outbox.lock();
            let further = shared.progress.is_none_or(|last| progress.done > last);
            let wanted = further && !shared.is_replaying();
            shared.progress = if wanted { Some(progress.done) } else { shared.progress };
            wanted
        };
        if wanted && self.is_task() {
            Box::pin(self.progress_as_status(progress)).await;
        } else if wanted {
            self.call.outbox.send(Notice::Progress(progress)).await;
        }
    }

    async fn progress_as_status(&self, progress: Progress) {
        {
            let last = &mut self.call.outbox.lock().status_set;
            if last.is_some_and(|last| last.elapsed() < STATUS_EVERY) {
                return;
            }
            *last = Some(Instant::now());
        }
        // It fails only if the task is no longer this run's, which then ends anyway.
        Flow { cx: self.clone() }.status(progress.to_string()).await.ok();
    }

    /// Sends the client a line of log, if it wants that level.
    pub async fn log(&self, level: LogLevel, message: impl AsRef<str>) {
        if self.wants_log(level) {
            self.log_data(Log::new(level, Json::string(message.as_ref()))).await;
        }
    }

    /// Like [`log`](Self::log), for any JSON value and with a logger's name.
    pub async fn log_data(&self, log: Log) {
        if self.wants_log(log.level) && !self.call.outbox.lock().is_replaying() {
            self.call.outbox.send(Notice::Log(log)).await;
        }
    }

    /// Whether the client wants log messages of this level.
    pub fn wants_log(&self, level: LogLevel) -> bool {
        self.call.log_level.is_some_and(|least| level >= least)
    }

    /// Whether the client asked for notifications of progress. A task's never has.
    pub fn wants_progress(&self) -> bool {
        self.call.wants_progress
    }

    /// Closes the HTTP connection while the call goes on, and has the client come back for the
    /// rest after `retry`. Where the client could not come back, this does nothing.
    pub async fn release_connection(&self, retry: Duration) {
        self.call.outbox.send(Notice::Release(retry)).await;
    }

    /// Whether the call was cancelled. The handler's own future is then dropped, so this is for
    /// work that it spawned.
    pub fn is_cancelled(&self) -> bool {
        self.call.outbox.is_cancelled()
    }

    /// Resolves when the call is cancelled.
    pub async fn cancelled(&self) {
        self.call.outbox.until_cancelled().await;
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.call.host
    }

    /// The innermost of the mounted servers.
    pub(super) fn router(&self) -> &Arc<Router> {
        self.routers().next().unwrap_or(&self.call.host.router)
    }

    pub(super) fn within(&self, router: &Arc<Router>) -> Self {
        self.scoped(Some(router.clone()), None)
    }

    pub(super) fn reading(&self, uri: &str) -> Self {
        self.scoped(None, Some(uri.into()))
    }

    fn scoped(&self, router: Option<Arc<Router>>, uri: Option<String>) -> Self {
        let scope = Scope { router, uri, outer: self.scope.clone() };
        Self { call: self.call.clone(), scope: Some(Arc::new(scope)) }
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(self.scope.as_deref(), |scope| scope.outer.as_deref())
    }

    fn routers(&self) -> impl Iterator<Item = &Arc<Router>> {
        self.scopes().filter_map(|scope| scope.router.as_ref()).chain([&self.call.host.router])
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("principal", self.principal()).finish_non_exhaustive()
    }
}
