//! Calls a server in memory, under each revision that it serves.
//!
//! ```
//! # /// Adds two numbers.
//! # #[amphi::tool]
//! # async fn add(a: i64, b: i64) -> i64 { a + b }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> amphi::Result<()> {
//! # use amphi::{Server, json};
//! for client in amphi::testing::clients(Server::new("calc", "1.0").tool(add)).await? {
//!     assert_eq!(client.call("add", json!({"a": 1, "b": 2})).await?.text(), "3");
//! }
//! # Ok(()) }
//! ```

use std::{collections::VecDeque, fmt, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::{
    client::{
        Builder, Client,
        link::{Inbox, Link, Outgoing},
    },
    lifecycle::{Caller, Engine, Place},
    model::{Answer, Capability, Error, ErrorKind, Json, Principal, Question, Result},
    server::Server,
    transport::{Line, Outlet},
    wire::Revision,
};

/// Starts `server`, and connects one client for each revision that it serves, oldest first.
pub async fn clients(server: Server) -> Result<Vec<Client>> {
    TestServer::start(server).await?.clients(Client::builder()).await
}

/// A server that runs in memory. It ignores the environment, and has a store of its own unless
/// it was given one.
#[derive(Clone)]
pub struct TestServer {
    engine: Arc<Engine>,
    principal: Principal,
    transcript: Option<Transcript>,
}

impl TestServer {
    /// Checks and starts `server`.
    pub async fn start(server: Server) -> Result<Self> {
        let engine = Engine::start(server, Place::Memory).await?;
        Ok(Self { engine, principal: Principal::default(), transcript: None })
    }

    /// The same server, whose clients call as `principal`.
    #[must_use]
    pub fn signed_in(&self, principal: Principal) -> Self {
        Self { principal, ..self.clone() }
    }

    /// The same server, with all that it sends to its clients kept in `transcript`.
    #[must_use]
    pub fn recording(&self, transcript: &Transcript) -> Self {
        Self { transcript: Some(transcript.clone()), ..self.clone() }
    }

    /// The revisions that it serves, oldest first.
    pub fn revisions(&self) -> Vec<Revision> {
        Revision::ALL.iter().copied().filter(|it| self.engine.served.has(*it)).collect()
    }

    /// Connects a client, in its pinned revision or else the newest.
    pub async fn connect(&self, client: Builder) -> Result<Client> {
        client.connect_over(|inbox| self.link(inbox)).await
    }

    /// Connects one such client for each revision, oldest first.
    pub async fn clients(&self, client: Builder) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        for revision in self.revisions() {
            clients.push(self.connect(client.clone().revision(revision)).await?);
        }
        Ok(clients)
    }

    /// Shuts down as on SIGTERM: tasks are handed back to the store.
    pub async fn shut_down(&self) {
        self.engine.shut_down().await;
    }

    fn link(&self, inbox: Arc<Inbox>) -> Arc<dyn Link> {
        let line = Line::new(self.engine.clone(), Outlet::lines());
        let (outlet, transcript) = (line.outlet.clone(), self.transcript.clone());
        tokio::spawn(async move {
            let mut waiting = Default::default();
            while outlet.take(&mut waiting).await {
                for message in String::from_utf8_lossy(&waiting.to_vec()).lines() {
                    transcript.iter().for_each(|it| it.0.lock().push(Json::checked(message)));
                    inbox.deliver(message.to_owned().into(), None).ok();
                }
            }
            inbox.fail(Error::new(ErrorKind::Transport, "The connection has closed"));
        });
        Arc::new(Memory { line, principal: self.principal.clone() })
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestServer").finish_non_exhaustive()
    }
}

struct Memory {
    line: Line,
    principal: Principal,
}

impl Link for Memory {
    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<()>> {
        let caller = Caller { principal: self.principal.clone(), ..Caller::default() };
        self.line.receive(message.frame.into_bytes(), caller);
        Box::pin(async { Ok(()) })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.line.outlet.close() })
    }
}

/// The messages that a server has sent, as they were on the wire. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Transcript(Arc<Mutex<Vec<Json>>>);

impl Transcript {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// The messages since this was last called.
    pub fn take(&self) -> Vec<Json> {
        std::mem::take(&mut self.0.lock())
    }
}

/// The answers that a test's user gives, in order. Clones share them.
///
/// ```
/// # use amphi::{Flow, Result, Server, testing::{Script, TestServer}};
/// # /// Deletes.
/// # #[amphi::tool]
/// # async fn delete(mut flow: Flow) -> Result<()> { flow.confirm("Delete?").await }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let server = TestServer::start(Server::new("desk", "1.0").tool(delete)).await?;
/// let script = Script::new();
/// let client = server.connect(script.client()).await?;
///
/// script.confirm().decline();
/// assert!(client.call("delete", ()).await.is_ok());
/// assert!(client.call("delete", ()).await.is_err());
/// assert_eq!(script.asked().len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Script(Arc<Mutex<(VecDeque<Answer>, Vec<Question>)>>);

impl Script {
    /// One with no answers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client that can be asked anything, and answers from this script. Past its end, it fails.
    pub fn client(&self) -> Builder {
        use Capability::*;
        let script = self.clone();
        Client::builder().on_question(
            [Forms, Urls, Sampling, SamplingTools, Roots],
            move |question| {
                let (answers, asked) = &mut *script.0.lock();
                asked.push(question);
                std::future::ready(
                    answers
                        .pop_front()
                        .unwrap_or(Answer::Failed(Error::failed("the script has ended"))),
                )
            },
        )
    }

    /// Adds any answer.
    pub fn answer(&self, answer: Answer) -> &Self {
        self.0.lock().0.push_back(answer);
        self
    }

    /// Adds a yes to a [`confirm`](crate::Flow::confirm).
    pub fn confirm(&self) -> &Self {
        self.accept(serde_json::json!({"confirm": true}))
    }

    /// Adds a form, filled in with the members of `content`.
    pub fn accept(&self, content: impl Into<Json>) -> &Self {
        self.answer(Answer::Accept(Some(content.into())))
    }

    /// Adds a no.
    pub fn decline(&self) -> &Self {
        self.answer(Answer::Decline)
    }

    /// The questions that have been asked since this was last called.
    pub fn asked(&self) -> Vec<Question> {
        std::mem::take(&mut self.0.lock().1)
    }
}
