//! One run of a claimed task, and the writing down of how it ended.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Running, Tasks, announcement,
    state::{Input, State},
    tell_listeners, transition,
};
use crate::{
    flow::{self, Entry, Journal, Pause, Ran, Recorder, load_notes, patiently},
    model::{Answer, Error, Operation, Outcome, Peer, Question, Result, TaskStatus, ToolResult},
    server::{CallState, Context, Mode, Stop, as_tool_result},
    store::{self, Action, Due, Effect, Lease, Record, Row, Space, Store},
};

/// How many runs in a row may crash with no step finished.
const MAX_CRASHES: u64 = 5;

/// How long a task that this code cannot run is left for other replicas.
const STUCK_WAIT: Duration = Duration::from_secs(1);

enum End {
    Finished(Result<ToolResult>),
    Asks(Vec<(String, Question)>),
    Sleeps(Duration),
    /// By its client, or by a shutdown.
    Stopped,
    /// This replica's code cannot run it.
    Stuck(String),
}

impl Tasks {
    /// `loaded` is the task's input and journal, if they need not be read from the store.
    pub(super) fn spawn(
        self: &Arc<Self>,
        store: &Store,
        record: Record,
        loaded: Option<(Input, Vec<Entry>)>,
        slot: OwnedSemaphorePermit,
    ) {
        let (tasks, store) = (self.clone(), store.clone());
        tokio::spawn(async move {
            if let Err(cause) = tasks.run(&store, record, loaded).await {
                log!(warn, "a run of a task was given up: {cause}");
            }
            drop(slot);
            if tasks.backlog.load(Ordering::Relaxed) > 0 {
                tasks.wake.notify_one();
            }
        });
    }

    async fn run(
        self: &Arc<Self>,
        store: &Store,
        record: Record,
        loaded: Option<(Input, Vec<Entry>)>,
    ) -> Result<()> {
        let (id, claim, state) = (record.key.clone(), record.claims, record.decode::<State>()?);
        let (input, entries) = match loaded {
            Some(loaded) => loaded,
            None => match load(store, &id).await {
                Err(error) if !error.is_passing() => {
                    return self.give_back(store, record, error).await;
                }
                loaded => loaded?,
            },
        };
        let peer = Peer { capabilities: input.capabilities, name: input.client, extensions: None };
        let cx =
            Context::from(CallState::bare(self.host.clone(), Mode::Task, input.principal, peer));
        let call = Arc::downgrade(&cx.call);
        let lease = Lease::hold(store, Space::Task, record, move |seen| {
            let stop = match seen.map(Record::decode::<State>) {
                None => Stop::Aborted,
                Some(Ok(state)) if state.cancelled => Stop::Cancelled,
                Some(_) => return,
            };
            call.upgrade().inspect(|call| call.outbox.stop(stop));
        });
        let mut journal = Journal::new(input.journal, entries);
        journal.answer(&state.answers);
        // A question that is still open when its task comes due has timed out.
        let silence = |(key, _): &(String, _)| {
            (key.clone(), Answer::Failed(Error::failed("no answer came in time")))
        };
        journal.answer(&state.questions.iter().map(silence).collect::<Vec<_>>());
        let life = state.time_left();
        journal.recorder = Some(Recorder { lease: lease.clone(), life, patience: Duration::MAX });
        let crashes =
            (claim - 1).saturating_sub(state.settled.max(journal.last_step().map_or(0, |it| it.1)));
        cx.set_journal(journal);
        cx.inherit_trace(input.trace);
        cx.call.outbox.close();

        self.running.lock().insert(id.clone(), Running { lease: lease.clone(), cx: cx.clone() });
        let end = if state.cancelled || self.slots.is_closed() {
            End::Stopped
        } else if crashes >= MAX_CRASHES {
            let message =
                format!("The task's process died {crashes} times in a row with no step finished");
            End::Finished(Err(Error::internal(message)))
        } else {
            let operation =
                Operation::CallTool { name: state.tool.clone(), arguments: input.arguments };
            let attempt =
                std::panic::AssertUnwindSafe(self.attempt(&cx, &operation)).catch_unwind();
            attempt.await.unwrap_or_else(|_| End::Finished(Err(Error::panicked())))
        };
        let settled = self.settle(&cx, &lease, &end).await;
        let mut running = self.running.lock();
        if running.get(&id).is_some_and(|running| Arc::ptr_eq(&running.lease, &lease)) {
            running.remove(&id);
        }
        settled
    }

    /// Leaves a task whose journal this build cannot read to a replica that can.
    async fn give_back(self: &Arc<Self>, store: &Store, record: Record, why: Error) -> Result<()> {
        let call = CallState::bare(self.host.clone(), Mode::Task, <_>::default(), Peer::default());
        let lease = Lease::hold(store, Space::Task, record, |_| {});
        self.settle(&call.into(), &lease, &End::Stuck(why.to_string())).await
    }

    async fn attempt(&self, cx: &Context, operation: &Operation) -> End {
        let router = &self.host.router;
        let target = match router.resolve(cx, operation).await {
            Ok(target) if target.tool().is_some() => target,
            Ok(_) => return End::Stuck("its tool is gone".into()),
            Err(error) => return End::Stuck(error.to_string()),
        };
        let ran = flow::run(cx, operation, &target).await;
        let behind = cx.journal(|journal| journal.is_replaying());
        match ran {
            Ran::Done(outcome) => match outcome.or_else(|error| as_tool_result(operation, error)) {
                // Arguments that were valid when the task began are refused only by other code.
                Err(error) if error.kind() == crate::ErrorKind::InvalidArguments && behind => {
                    End::Stuck(error.to_string())
                }
                Err(error) if error.kind() == crate::ErrorKind::Unavailable => {
                    End::Sleeps(STUCK_WAIT)
                }
                Ok(Outcome::Tool(result)) if behind && !result.is_error => {
                    End::Stuck("it now ends before all that it did earlier".into())
                }
                Ok(Outcome::Tool(result)) => End::Finished(Ok(result)),
                Ok(_) => End::Finished(Err(Error::internal(
                    "Middleware gave a tool call another outcome",
                ))),
                Err(error) => End::Finished(Err(error)),
            },
            Ran::Paused(Pause::Ask(questions)) => End::Asks(questions),
            Ran::Paused(Pause::Sleep(duration)) => End::Sleeps(duration),
            Ran::Paused(Pause::Mismatch(why)) => End::Stuck(why),
            Ran::Paused(Pause::Detach) | Ran::Stopped => End::Stopped,
        }
    }

    /// Writes how the run ended and gives the lease up, unless it has been lost.
    async fn settle(self: &Arc<Self>, cx: &Context, lease: &Lease, end: &End) -> Result<()> {
        let (id, told) = (lease.key(), Mutex::new(None));
        let change = |seen: &Record| {
            let mut state: State = seen.decode()?;
            let shown = (state.status, state.message.clone());
            state.settled = seen.claims;
            let row = self.next_row(cx, &mut state, end)?;
            let mut effects = match row.due {
                Due::Never => vec![Effect::Forget(format!("{id}/"))],
                _ => cx.journal(|journal| journal.notes(id, state.time_left(), false))?,
            };
            if shown != (state.status, state.message.clone()) || matches!(end, End::Asks(_)) {
                effects.extend(announcement(&self.host, id, &state)?);
                *told.lock() = Some((state.status != shown.0, state));
            }
            Ok((Action::Update(seen.version, row), effects))
        };
        patiently(Duration::MAX, || lease.commit(true, change)).await?;
        if let Some((has_moved, state)) = told.into_inner() {
            tell_listeners(&self.host, id, state.session.as_deref());
            if has_moved {
                transition(&self.host, cx.source(), id, &state);
            }
        }
        if let End::Sleeps(duration) = *end
            && duration < Duration::from_mins(1)
        {
            let tasks = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(duration + Duration::from_millis(2)).await;
                tasks.upgrade().inspect(|tasks| tasks.wake.notify_one());
            });
        }
        Ok(())
    }

    fn next_row(&self, cx: &Context, state: &mut State, end: &End) -> Result<Row> {
        let limits = &self.host.limits;
        let fail = |state: &mut State, why: String| {
            state.finish(TaskStatus::Failed, Some(Err(Error::internal(why))))
        };
        let stuck_since = state.stuck_since.take();
        state.questions.clear();
        // A run that did not fit may not have taken the answers in.
        state.answers.retain(|_| matches!(end, End::Stuck(_)));
        if !state.status.is_final() {
            state.status = TaskStatus::Working;
        }
        let wait = match end {
            End::Finished(result) => {
                state.message = state
                    .cancelled
                    .then(|| "It finished before the cancellation took effect".into());
                let status =
                    if result.is_ok() { TaskStatus::Completed } else { TaskStatus::Failed };
                return state.finish(status, Some(result.clone()));
            }
            _ if state.cancelled => {
                state.message = Some(cx.journal(|journal| match journal.last_step() {
                    Some((name, _)) => format!("Cancelled after the step `{name}`"),
                    None => "Cancelled before any step had finished".into(),
                }));
                return state.finish(TaskStatus::Cancelled, None);
            }
            End::Asks(_) if state.rounds >= limits.rounds => {
                let error = ToolResult::error(Error::too_many_rounds(limits.rounds).message());
                return state.finish(TaskStatus::Completed, Some(Ok(error)));
            }
            End::Asks(questions) => {
                (state.status, state.rounds) = (TaskStatus::InputRequired, state.rounds + 1);
                state.questions.clone_from(questions);
                limits.task_ttl.min(state.time_left() / 2)
            }
            End::Sleeps(duration) if *duration >= state.time_left() => {
                return fail(
                    state,
                    "The task would sleep past the 30 days that it may take".into(),
                );
            }
            End::Sleeps(duration) => *duration,
            End::Stopped => Duration::ZERO,
            End::Stuck(why) => {
                let since = *state.stuck_since.insert(stuck_since.unwrap_or_else(store::now));
                if store::now() >= since + store::millis(limits.task_grace) {
                    return fail(
                        state,
                        format!("No replica's code fits what the task has done so far: {why}"),
                    );
                }
                STUCK_WAIT
            }
        };
        Ok(state.row()?.due(Due::In(wait)))
    }
}

async fn load(store: &Store, id: &str) -> Result<(Input, Vec<Entry>)> {
    let mut entries = Vec::new();
    let input = load_notes(store, id, &mut entries).await?;
    Ok((
        input
            .ok_or_else(|| Error::internal("A task's input is missing from the store"))?
            .decode()?,
        entries,
    ))
}
