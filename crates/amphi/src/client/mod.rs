//! A client for servers of any revision, with one API for all of them.

mod builder;
mod cache;
mod call;
#[cfg(feature = "client")]
pub mod check;
mod exchange;
mod inbox;
pub(crate) mod link;
mod listed;
mod listen;
mod open;
mod progress;
#[cfg(feature = "client")]
mod remote;
mod tasks;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ahash::HashMap;
pub use builder::Builder;
pub use call::{Call, Started};
pub use listen::Changes;
use parking_lot::RwLock;
#[cfg(feature = "client")]
pub use remote::{Command, Decision, OAuth, Target};
use serde::Serialize;

use self::{
    builder::Options, call::Subject, inbox::Inbox, link::Link, listed::Listed, open::Opened,
};
use crate::{
    model::{
        Completion, CompletionRequest, Error, ErrorKind, Json, Offers, Operation, Outcome, Page,
        PromptInfo, PromptResult, ReadResult, ResourceInfo, Result, ServerInfo, ToolInfo,
        ToolResult,
    },
    wire::Revision,
};

/// How many pages of one list are read before the server is taken to have no end.
const MAX_PAGES: usize = 10_000;

/// A connection to one server. Clones share it, and it closes with the last.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    link: Arc<dyn Link>,
    inbox: Arc<Inbox>,
    options: Arc<Options>,
    opened: RwLock<Arc<Opened>>,
    reopening: tokio::sync::Mutex<()>,
    /// The server has refused the revision that was settled on.
    is_outdated: AtomicBool,
    /// The tools as last listed, which say what goes in headers, what runs as a task, and what
    /// comes out.
    tools: RwLock<Option<HashMap<String, Arc<Listed>>>>,
}

macro_rules! outcome {
    ($variant:ident) => {
        |outcome| match outcome {
            Outcome::$variant(value) => Ok(value),
            _ => Err(Error::new(ErrorKind::Transport, "The server's result is of another kind")),
        }
    };
}

impl Client {
    /// Starts to describe a client.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The revision that is spoken.
    pub fn revision(&self) -> Revision {
        self.opened().codec.revision
    }

    /// What the server said about itself.
    pub fn server(&self) -> ServerInfo {
        self.opened().server.clone()
    }

    /// All of the server's tools.
    pub async fn tools(&self) -> Result<Vec<ToolInfo>> {
        let mut tools = self
            .all(Offers::TOOLS, |cursor| Operation::ListTools { cursor }, outcome!(Tools))
            .await?;
        if self.0.link.has_headers() && self.revision().is_modern() {
            tools.retain_mut(|tool| match crate::schema::mirrors(&tool.input_schema, &[]) {
                Ok(mirrors) => {
                    tool.mirrors = mirrors;
                    true
                }
                Err(why) => {
                    log!(warn, "left out the tool {:?}: {}", tool.name, why.escape_debug());
                    false
                }
            });
        }
        *self.0.tools.write() =
            Some(tools.iter().map(|it| (it.name.clone(), Listed::new(it.clone()))).collect());
        Ok(tools)
    }

    /// All of the server's prompts.
    pub async fn prompts(&self) -> Result<Vec<PromptInfo>> {
        self.all(Offers::PROMPTS, |cursor| Operation::ListPrompts { cursor }, outcome!(Prompts))
            .await
    }

    /// All of the server's resources.
    pub async fn resources(&self) -> Result<Vec<ResourceInfo>> {
        self.all(
            Offers::RESOURCES,
            |cursor| Operation::ListResources { cursor },
            outcome!(Resources),
        )
        .await
    }

    /// All of the server's resource templates.
    pub async fn templates(&self) -> Result<Vec<ResourceInfo>> {
        let listed = self.all(
            Offers::RESOURCES,
            |cursor| Operation::ListTemplates { cursor },
            outcome!(Templates),
        );
        // Servers with resources often lack this method.
        listed.await.or_else(|error| {
            if error.kind() == ErrorKind::UnknownMethod { Ok(Vec::new()) } else { Err(error) }
        })
    }

    /// Calls a tool, answers its questions and waits for its task, if it has them.
    ///
    /// A tool's own failure is an error of kind [`Failed`](ErrorKind::Failed). To get it as a
    /// result, use [`perform`](Self::perform). Once the tool has been listed, output that does not
    /// fit its schema is an error of kind [`Internal`](ErrorKind::Internal).
    pub fn call(&self, tool: &str, arguments: impl Serialize) -> Call<'_, ToolResult> {
        let operation =
            object(arguments).map(|arguments| Operation::CallTool { name: tool.into(), arguments });
        Call::new(self, operation, |outcome| match outcome!(Tool)(outcome)? {
            result if result.is_error => Err(Error::failed(result.text())),
            result => Ok(result),
        })
        .checking_output()
    }

    /// Fills in a prompt.
    pub fn prompt(&self, prompt: &str, arguments: impl Serialize) -> Call<'_, PromptResult> {
        let as_text = |(name, value): (String, Json)| match value.text() {
            Some(_) => Some((name, value)),
            None => (!value.is_null()).then(|| (name, Json::string(value.as_str()))),
        };
        let arguments =
            object(arguments).map(|it| Json::object(it.members().into_iter().filter_map(as_text)));
        let operation =
            arguments.map(|arguments| Operation::GetPrompt { name: prompt.into(), arguments });
        Call::new(self, operation, outcome!(Prompt))
    }

    /// Reads a resource. One that is not there is an error of kind
    /// [`ResourceNotFound`](ErrorKind::ResourceNotFound), whichever code said so.
    pub fn read(&self, uri: &str) -> Call<'_, ReadResult> {
        Call::new(self, Ok(Operation::ReadResource { uri: uri.into() }), outcome!(Read))
    }

    /// Asks for values that an argument might take. A server that offers no completions is not
    /// asked, and has none.
    pub fn complete(&self, request: CompletionRequest) -> Call<'_, Completion> {
        let subject = match self.offers(Offers::COMPLETIONS) {
            true => Subject::Operation(Operation::Complete(Box::new(request))),
            false => Subject::Known(Box::new(Outcome::Completion(Completion::default()))),
        };
        Call::about(self, Ok(subject), outcome!(Completion))
    }

    /// Calls a method of an extension.
    pub fn call_extension(&self, method: &str, params: impl Serialize) -> Call<'_, Json> {
        let operation =
            object(params).map(|params| Operation::Extension { method: method.into(), params });
        Call::new(self, operation, outcome!(Extension))
    }

    /// Any operation, with its outcome as it came.
    pub fn perform(&self, operation: Operation) -> Call<'_, Outcome> {
        Call::new(self, Ok(operation), Ok)
    }

    /// Whether the connection is over for good, as when a child has exited.
    ///
    /// That is so too once the server has turned off the revision that was settled on, unless it
    /// was pinned. Calls in progress go on; connect again for new ones.
    pub fn is_closed(&self) -> bool {
        self.0.inbox.failure().is_some() || self.0.is_outdated.load(Ordering::Relaxed)
    }

    /// Whether the server's questions say which call they belong to. A legacy server's do not,
    /// where all its messages share one stream.
    pub fn attributes_questions(&self) -> bool {
        self.revision().is_modern() || self.0.link.has_headers()
    }

    /// Ends the session, or the child process, and waits until that is done.
    pub async fn close(&self) {
        self.0.link.close().await;
    }

    /// Whether a request that is safe to repeat may work later.
    fn may_recover(&self, error: &Error) -> bool {
        (error.is_passing() || error.kind() == ErrorKind::Transport) && !self.is_closed()
    }

    fn offers(&self, offer: Offers) -> bool {
        self.0.opened.read().server.offers.has(offer)
    }

    fn opened(&self) -> Arc<Opened> {
        self.0.opened.read().clone()
    }

    async fn all<T: Clone>(
        &self,
        offer: Offers,
        list: fn(Option<String>) -> Operation,
        page: fn(Outcome) -> Result<Page<T>>,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor, mut seen) = (Vec::new(), None, ahash::HashSet::default());
        while self.offers(offer) {
            let page = page(self.perform(list(cursor)).await?)?;
            items.extend(page.iter().cloned());
            // An empty cursor is one like any other, and one that comes again would never end.
            cursor = page.next_cursor.filter(|next| seen.insert(next.clone()));
            match cursor {
                None => break,
                Some(_) if seen.len() < MAX_PAGES => {}
                Some(_) => {
                    return Err(Error::new(
                        ErrorKind::Transport,
                        format!("A list has over {MAX_PAGES} pages"),
                    ));
                }
            }
        }
        Ok(items)
    }
}

fn object(arguments: impl Serialize) -> Result<Json> {
    match Json::new(&arguments)? {
        json if json.is_object() => Ok(json),
        json if json.is_null() => Ok(Json::default()),
        _ => Err(Error::invalid_arguments("Arguments must be an object, or `()` for none")),
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("revision", &self.revision()).finish_non_exhaustive()
    }
}
