use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{Client, builder::Listener, exchange::Terms, listed::Listed, tasks::Abandoned};
use crate::{
    model::{
        Answer, Capability, Error, ErrorKind, Json, Log, LogLevel, Offers, Operation, Outcome,
        Progress, Question, Result, Task, TaskSupport,
    },
    telemetry::TraceContext,
    wire::{Received, Request},
};

/// How many rounds of questions one call may have.
const MAX_ROUNDS: usize = 64;

/// A request that has not been sent. Await it, and drop the future to cancel it.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<'a, T> {
    client: &'a Client,
    subject: Result<Subject>,
    terms: Terms,
    on_task: Option<Listener<Task>>,
    /// Its task ends with it.
    owns_task: bool,
    convert: fn(Outcome) -> Result<T>,
}

pub(super) enum Subject {
    Operation(Operation),
    /// The task with this id.
    Task(String),
    /// What needs no request.
    Known(Box<Outcome>),
}

/// What a server's first full answer to a call was.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Started<T> {
    /// The result.
    Done(T),
    /// A task, which [`Client::wait`] picks up by its id, now or later.
    Task(Box<Task>),
    /// From [`Call::round`]: questions by their keys, and the state to send back with the answers.
    Asked(Vec<(String, Question)>, Option<String>),
}

impl<'a, T> Call<'a, T> {
    pub(super) fn new(
        client: &'a Client,
        operation: Result<Operation>,
        convert: fn(Outcome) -> Result<T>,
    ) -> Self {
        Self::about(client, operation.map(Subject::Operation), convert)
    }

    pub(super) fn about(
        client: &'a Client,
        subject: Result<Subject>,
        convert: fn(Outcome) -> Result<T>,
    ) -> Self {
        let mut terms = Terms::default();
        terms.extras.log_level = client.0.options.log_level;
        let owns_task = matches!(subject, Ok(Subject::Operation(_)));
        Self { client, subject, terms, on_task: None, owns_task, convert }
            .trace(TraceContext::current())
    }

    pub(super) fn checking_output(mut self) -> Self {
        self.terms.checks_output = true;
        self
    }

    /// Continues this trace, in place of the current span's.
    pub fn trace(mut self, trace: Option<TraceContext>) -> Self {
        trace
            .iter()
            .flat_map(TraceContext::fields)
            .for_each(|(name, value)| self.terms.meta.insert(name, Json::string(value)));
        self
    }

    /// Asks for progress, and takes it.
    pub fn on_progress(mut self, take: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.terms.hooks.progress = Some(Arc::new(take));
        self
    }

    /// Takes the log messages that are known to be this call's, in place of the client's callback.
    pub fn on_log(mut self, level: LogLevel, take: impl Fn(Log) + Send + Sync + 'static) -> Self {
        self.terms.extras.log_level = Some(level);
        self.terms.hooks.log = Some(Arc::new(take));
        self
    }

    /// Answers the questions that are known to be this call's, in place of the client's callback.
    /// A legacy server on stdio does not say whose its questions are.
    pub fn on_question<F>(mut self, answer: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.terms.hooks.question = Some(Arc::new(move |question| Box::pin(answer(question))));
        self
    }

    /// Takes the state of the call's task each time that it is read.
    pub fn on_task(mut self, take: impl Fn(Task) + Send + Sync + 'static) -> Self {
        self.on_task = Some(Arc::new(take));
        self
    }

    /// Has a [`wait`](Client::wait) cancel its task if it is dropped before the task has ended, as
    /// a call does with a task of its own.
    pub fn cancel_on_drop(mut self) -> Self {
        self.owns_task = true;
        self
    }

    /// Takes no task for this call, so that it is answered within itself.
    pub fn without_tasks(mut self) -> Self {
        self.terms.declines_task = true;
        self
    }

    /// Sets how long the server may be silent, in place of the client's timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// Sets how long it may take in all, in place of the client's time limit.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.terms.time_limit = Some(limit);
        self
    }

    /// Adds a value to the request's `_meta`, such as `traceparent`.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Json>) -> Self {
        self.terms.meta.insert(key, value);
        self
    }

    /// Sends the call and answers its questions, but does not wait for a task.
    pub async fn start(self) -> Result<Started<T>> {
        self.begin(true).await
    }

    /// Like [`start`](Self::start), but questions that come inside a result are returned, for
    /// passing on. `answers` and `state` are those of the round before, if there was one.
    pub async fn round(
        mut self,
        answers: Vec<(String, Answer)>,
        state: Option<String>,
    ) -> Result<Started<T>> {
        (self.terms.extras.answers, self.terms.extras.state) = (answers, state);
        self.begin(false).await
    }

    async fn begin(mut self, answering: bool) -> Result<Started<T>> {
        Ok(match self.client.begin(self.subject?, &mut self.terms, answering).await? {
            Started::Done(outcome) => Started::Done((self.convert)(outcome)?),
            Started::Task(task) => Started::Task(task),
            Started::Asked(questions, state) => Started::Asked(questions, state),
        })
    }
}

impl<'a, T: 'a> IntoFuture for Call<'a, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'a, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { client, subject, mut terms, on_task, owns_task, convert } = self;
        let guard =
            move |id: &str| if owns_task { Abandoned::new(client, id) } else { <_>::default() };
        Box::pin(async move {
            let waited = if let Ok(Subject::Task(id)) = &subject { Some(guard(id)) } else { None };
            match client.begin(subject?, &mut terms, true).await? {
                Started::Done(outcome) => convert(outcome),
                Started::Task(task) => {
                    let abandoned = waited.unwrap_or_else(|| guard(&task.id));
                    let hooks = std::mem::take(&mut terms.hooks);
                    let result = Box::pin(client.follow(*task, hooks, on_task, abandoned)).await?;
                    if let Some(tool) = terms.tool_to_check() {
                        client.check_output(tool, &result).await?;
                    }
                    convert(Outcome::Tool(result))
                }
                Started::Asked(..) => Err(Error::internal("A question was left unanswered")),
            }
        })
    }
}

impl<T> fmt::Debug for Call<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

impl Client {
    async fn begin(
        &self,
        subject: Subject,
        terms: &mut Terms,
        answering: bool,
    ) -> Result<Started<Outcome>> {
        let operation = match subject {
            Subject::Operation(operation) => operation,
            Subject::Known(outcome) => return Ok(Started::Done(*outcome)),
            Subject::Task(id) => {
                return Ok(Started::Task(Box::new(Box::pin(self.task(&id)).await?)));
            }
        };
        let generation = match self.0.inbox.cache.get(&operation) {
            Ok(outcome) => return Ok(Started::Done(outcome)),
            Err(generation) => generation,
        };
        let opened = self.opened();
        let tool = match &operation {
            Operation::CallTool { name, .. } => Some(name.clone()),
            _ => None,
        };
        let asks_for_tasks = opened.codec.has_task_result()
            && !terms.declines_task
            && opened.server.offers.has(Offers::TASKS)
            && self.0.options.capabilities.has(Capability::Tasks);
        if let Some(name) = &tool {
            if asks_for_tasks && self.listed(name).is_none() {
                Box::pin(self.tools()).await?;
            }
            terms.tool = self.listed(name);
            let is_task = terms
                .tool
                .as_ref()
                .is_some_and(|tool| tool.info.task_support != TaskSupport::Forbidden);
            terms.extras.task = (asks_for_tasks && is_task).then_some(None);
            // A task's progress outlives its request's exchange.
            if terms.extras.task.is_some() && terms.hooks.progress.is_some() {
                self.0.link.open_stream(opened.codec).await;
            }
        }
        let (request, mut relisted) = (Request::Operation(operation), false);
        let Request::Operation(operation) = &request else {
            return Err(Error::internal("not an operation"));
        };
        for round in 0..MAX_ROUNDS {
            let result = match (self.request(&request, terms).await, &tool) {
                // Nothing ran. The tool may repeat arguments in headers that were not known of.
                (Err(error), Some(name))
                    if error.kind() == ErrorKind::HeaderMismatch && !relisted =>
                {
                    let current = Box::pin(self.relisted(name)).await?;
                    let before = std::mem::replace(&mut terms.tool, current);
                    let mirrors = |tool: &Option<Arc<Listed>>| {
                        tool.as_ref().map(|it| it.info.mirrors.clone()).unwrap_or_default()
                    };
                    if mirrors(&before) == mirrors(&terms.tool) {
                        return Err(error);
                    }
                    relisted = true;
                    continue;
                }
                (result, _) => result?,
            };
            match self.opened().codec.read_result(operation, &result)? {
                Received::Outcome(outcome) => {
                    let is_plain = terms.extras.state.is_none() && terms.extras.answers.is_empty();
                    if let Some(cache) = opened.codec.cache_of(&outcome).filter(|_| is_plain) {
                        self.0.inbox.cache.keep(
                            operation,
                            &outcome,
                            cache.ttl,
                            result.as_str().len(),
                            generation,
                        );
                    }
                    if let (Some(tool), Outcome::Tool(result)) = (terms.tool_to_check(), &outcome) {
                        self.check_output(tool, result).await?;
                    }
                    return Ok(Started::Done(outcome));
                }
                Received::Task(task) => return Ok(Started::Task(task)),
                Received::InputRequired { questions, state } => {
                    let questions =
                        questions.into_iter().map(|(key, question)| Ok((key, question?)));
                    let questions: Vec<_> = questions.collect::<Result<_>>()?;
                    if !answering {
                        return Ok(Started::Asked(questions, state));
                    } else if questions.is_empty() {
                        tokio::time::sleep(Duration::from_millis(50) * round as u32).await;
                    }
                    terms.extras.answers = Box::pin(self.answer(questions, terms)).await?;
                    terms.extras.state = state;
                }
            }
        }
        Err(Error::new(
            ErrorKind::Transport,
            format!("The server was still asking after {MAX_ROUNDS} rounds"),
        ))
    }

    /// Answers questions that came inside a result, all at once.
    pub(super) async fn answer(
        &self,
        questions: Vec<(String, Question)>,
        terms: &Terms,
    ) -> Result<Vec<(String, Answer)>> {
        let answer = async |(key, mut question): (String, Question)| {
            let answerer = self.0.options.answerer(terms.hooks.question.clone(), &mut question)?;
            let (is_elicitation, kind) = (question.is_elicitation(), question.kind());
            match answerer(question).await {
                Answer::Failed(why) => Err(Error::new(ErrorKind::Declined, why.message())),
                // Only an elicitation's result has a way to say no.
                Answer::Decline | Answer::Cancel if !is_elicitation => {
                    let message = format!("The user rejected the server's request for {kind}");
                    Err(Error::new(ErrorKind::Declined, message))
                }
                answer => Ok((key, answer)),
            }
        };
        let answering: Vec<_> = questions.into_iter().map(answer).collect();
        futures_util::future::try_join_all(answering).await
    }
}
