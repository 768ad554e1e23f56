//! Carries one call to its upstream, and the upstream's questions back.
//!
//! Each stretch between questions is a step of the caller's flow, so the library asks the caller in
//! the way of their revision, and no stretch is sent twice.

use std::{sync::Arc, time::Duration};

use amphi::{
    Ask, Context, Error, ErrorKind, Flow, FromContext, Result,
    client::{Call, Started},
    model::{
        Answer, Log, LogLevel, Operation, Outcome, Progress, PromptResult, Question, ReadResult,
        ToolResult,
    },
};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{
    connection::Connection,
    parking::Spot,
    turns::Ticket,
    upstream::{Upstream, caller},
};

/// How many notices may wait for a caller that is slow to read, before more are dropped.
const MAX_EVENTS: usize = 1024;

/// How long after one question others are taken to be of the same round.
const ROUND: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub enum Finished {
    Tool(ToolResult),
    Prompt(PromptResult),
    Read(ReadResult),
}

/// Where a stretch ended.
#[derive(Serialize, Deserialize)]
pub enum Reached {
    /// The result is kept out of the journal, which is for small things.
    End(Option<Box<Finished>>),
    /// Questions by their keys, with a modern upstream's state.
    Round(Vec<(String, Question)>, Option<String>),
    /// Questions of a call that is still open upstream.
    Parked(Vec<Question>, Spot),
    Task(String),
}

pub async fn relay(upstream: Arc<Upstream>, cx: Context, operation: Operation) -> Result<Finished> {
    let mut flow = Flow::from_context(&cx)?;
    if let Operation::CallTool { name, arguments } = &operation {
        let definition = &upstream.definition;
        let own = definition.tools.get(name).and_then(|policy| policy.confirm);
        if own.or(definition.policy.confirm) == Some(true) {
            let (server, arguments) = (&definition.name, arguments.as_str());
            flow.confirm(format!("Call {name} of {server} with {arguments}?")).await?;
        }
    }
    let (mut reached, mut answers) = (None, Vec::new());
    loop {
        let (mut finished, is_task) = (None, matches!(reached, Some(Reached::Task(_))));
        let stretch = async {
            let mut next = tokio::select! {
                biased;
                next = advance(&upstream, &cx, &operation, reached.as_ref(), answers) => next,
                () = cx.cancelled() => abandon(&upstream, &cx, reached.as_ref()).await,
            };
            if let Ok(Reached::End(result)) = &mut next {
                finished = result.take();
            }
            next.map_err(|error| upstream.for_caller(error))
        };
        // To wait for a task again does no harm.
        let next = match is_task {
            true => flow.step("wait", |_| stretch).await,
            false => flow.once("call", || stretch).await,
        };
        let next = match next {
            // The library ends a cancelled call, and says that it was cancelled.
            Err(_) if cx.is_cancelled() => std::future::pending().await,
            next => next?,
        };
        let asks: Vec<_> = match &next {
            Reached::End(_) => {
                let lost = "The call ended upstream, and its result was lost in a restart";
                return Ok(*finished.ok_or_else(|| Error::new(ErrorKind::OutcomeUnknown, lost))?);
            }
            Reached::Round(questions, _) => {
                questions.iter().map(|(key, it)| Ask::relay(it.clone()).key(key)).collect()
            }
            Reached::Parked(questions, _) => questions.iter().cloned().map(Ask::relay).collect(),
            Reached::Task(_) => {
                flow.detach().await;
                Vec::new()
            }
        };
        (answers, reached) = (flow.ask_all(asks).await?, Some(next));
    }
}

/// Runs the stretch that follows `reached`.
async fn advance(
    upstream: &Arc<Upstream>,
    cx: &Context,
    operation: &Operation,
    reached: Option<&Reached>,
    answers: Vec<Answer>,
) -> Result<Reached> {
    let leg = match (reached, operation) {
        (Some(Reached::Parked(_, spot)), _) => {
            return upstream.parking.resume(cx, spot, answers).await;
        }
        (Some(Reached::Task(id)), _) => Leg::Task(id.clone()),
        (Some(Reached::Round(questions, state)), _) => {
            if questions.is_empty() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            let keys = questions.iter().map(|(key, _)| key.clone());
            Leg::Round(keys.zip(answers).collect(), state.clone())
        }
        (_, Operation::CallTool { name, .. }) => {
            upstream.admit(cx.principal(), name)?;
            Leg::Round(Vec::new(), None)
        }
        _ => Leg::Round(Vec::new(), None),
    };
    let connection = upstream.connection(caller(cx)).await?;
    Open::start(connection, cx, operation.clone(), leg).await.run(cx, &upstream.parking).await
}

/// A request is cancelled by being dropped, and a task must be told.
async fn abandon(upstream: &Arc<Upstream>, cx: &Context, at: Option<&Reached>) -> Result<Reached> {
    if let Some(Reached::Task(id)) = at {
        let connection = upstream.connection(caller(cx)).await?;
        connection.client.cancel(id).await.ok();
    }
    Err(Error::new(ErrorKind::Cancelled, "The call was cancelled"))
}

enum Leg {
    Round(Vec<(String, Answer)>, Option<String>),
    Task(String),
}

enum Event {
    Progress(Progress),
    Log(Log),
    Question(Question, oneshot::Sender<Answer>),
}

/// The way to the caller of one call.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub async fn ask(self, question: Question) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.0.send(Event::Question(question, reply)).await.ok();
        answer.await.unwrap_or_else(|_| Answer::Failed("The caller did not answer".into()))
    }

    fn hook<'a, T>(&self, mut call: Call<'a, T>, cx: &Context) -> Call<'a, T> {
        use LogLevel::*;
        let levels = [Debug, Info, Notice, Warning, Error, Critical, Alert, Emergency];
        if let Some(level) = levels.into_iter().find(|level| cx.wants_log(*level)) {
            let events = self.0.clone();
            call = call.on_log(level, move |it| drop(events.try_send(Event::Log(it))));
        }
        if cx.wants_progress() {
            let events = self.0.clone();
            call = call.on_progress(move |it| drop(events.try_send(Event::Progress(it))));
        }
        let events = self.clone();
        call.trace(cx.trace()).on_question(move |question| events.clone().ask(question))
    }
}

/// A request that the upstream has not finished. To drop it cancels it.
pub struct Open {
    reply: BoxFuture<'static, Result<Started<Outcome>>>,
    events: mpsc::Receiver<Event>,
    /// Where the answers to its open questions go.
    asked: Vec<oneshot::Sender<Answer>>,
    ticket: Option<Ticket>,
}

impl Open {
    async fn start(
        connection: Arc<Connection>,
        cx: &Context,
        operation: Operation,
        leg: Leg,
    ) -> Self {
        let (sender, events) = mpsc::channel(MAX_EVENTS);
        let (sender, cx) = (Events(sender), cx.clone());
        // A task's questions say whose they are.
        let ticket = match connection.turns.clone().filter(|_| matches!(leg, Leg::Round(..))) {
            Some(turns) => {
                let name =
                    format!("{} {}", operation.method(), operation.name().unwrap_or_default());
                Some(turns.enter(&name, sender.clone()).await)
            }
            None => None,
        };
        let reply = Box::pin(async move {
            let client = &connection.client;
            match leg {
                Leg::Round(answers, state) => {
                    let call = sender.hook(client.perform(operation), &cx);
                    if cx.takes_task() { call } else { call.without_tasks() }
                        .round(answers, state)
                        .await
                }
                Leg::Task(id) => {
                    let mut unfinished = Unfinished(Some((connection.clone(), id.clone())));
                    let result = sender.hook(client.wait(&id), &cx).into_future().await;
                    unfinished.0 = None;
                    Ok(Started::Done(Outcome::Tool(result?)))
                }
            }
        });
        Self { reply, events, asked: Vec::new(), ticket }
    }

    /// Gives the upstream its answers.
    pub async fn answer(&mut self, answers: Vec<Answer>) {
        if let Some(ticket) = &mut self.ticket {
            ticket.resume().await;
        }
        self.asked.drain(..).zip(answers).for_each(|(reply, answer)| drop(reply.send(answer)));
    }

    /// Passes notices on until the request ends or asks.
    pub async fn run(
        mut self,
        cx: &Context,
        parking: &Arc<super::parking::Parking>,
    ) -> Result<Reached> {
        let mut questions = Vec::new();
        let reply = loop {
            let round_is_over = async { tokio::time::sleep(ROUND).await };
            let event = tokio::select! {
                biased;
                Some(event) = self.events.recv() => event,
                reply = &mut self.reply => break reply,
                () = round_is_over, if !questions.is_empty() => {
                    self.ticket.iter_mut().for_each(Ticket::park);
                    return Ok(Reached::Parked(questions, parking.park(cx, self).await?));
                }
            };
            if let Some((question, reply)) = pass_on(cx, event).await {
                questions.push(question);
                self.asked.push(reply);
            }
        };
        if let Some(mut ticket) = self.ticket.take() {
            let failed = matches!(&reply, Ok(Started::Done(Outcome::Tool(it))) if it.is_error);
            ticket.succeeded = Some(matches!(reply, Ok(Started::Done(_))) && !failed);
        }
        while let Ok(event) = self.events.try_recv() {
            pass_on(cx, event).await;
        }
        let end = |result| Reached::End(Some(Box::new(result)));
        Ok(match reply? {
            Started::Done(Outcome::Tool(result)) => end(Finished::Tool(result)),
            Started::Done(Outcome::Prompt(result)) => end(Finished::Prompt(result)),
            Started::Done(Outcome::Read(result)) => end(Finished::Read(result)),
            Started::Asked(questions, state) => Reached::Round(questions, state),
            Started::Task(task) => Reached::Task(task.id),
            _ => return Err(other_kind()),
        })
    }
}

/// Cancels an upstream's task that nobody waits for any more.
struct Unfinished(Option<(Arc<Connection>, String)>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some((connection, id)), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { connection.client.cancel(&id).await });
        }
    }
}

/// Sends a notice to the caller. A question is given back.
async fn pass_on(cx: &Context, event: Event) -> Option<(Question, oneshot::Sender<Answer>)> {
    match event {
        Event::Progress(progress) => cx.progress(progress).await,
        Event::Log(log) => cx.log_data(log).await,
        Event::Question(question, reply) => return Some((question, reply)),
    }
    None
}

pub fn other_kind() -> Error {
    Error::new(ErrorKind::Internal, "The upstream's result is of another kind than the request")
}
