//! Durable work: tasks, the workers that run them, and handles.

mod census;
mod control;
mod handle;
mod run;
mod state;
mod worker;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use ahash::HashMap;
pub(crate) use control::NewTask;
pub use handle::Handle;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use self::{census::Census, state::State};
use crate::{
    flow::{self, Flow, patiently},
    model::{Change, Result, ToolResult},
    server::{Context, Host},
    signal::Signal,
    store::{Action, Effect, Lease, Record},
    telemetry::{EventKind, Source},
};

/// The tasks of one server, as this process sees them.
pub(crate) struct Tasks {
    host: Arc<Host>,
    /// Set where the process works only on what its own client made or named.
    private_queue: Option<String>,
    running: Mutex<HashMap<String, Running>>,
    slots: Arc<Semaphore>,
    /// About how many tasks wait for a worker.
    backlog: AtomicUsize,
    /// The last count. It is locked while the next is taken.
    census: Arc<tokio::sync::Mutex<Option<Census>>>,
    /// Something may have become due.
    wake: Notify,
    worker: std::sync::Once,
}

#[derive(Clone)]
struct Running {
    lease: Arc<Lease>,
    cx: Context,
}

impl Tasks {
    pub(crate) fn new(host: Arc<Host>, private: bool) -> Arc<Self> {
        Arc::new(Self {
            private_queue: private.then(|| format!("process {}", host.replica)),
            running: Mutex::default(),
            slots: Arc::new(Semaphore::new(host.limits.running_tasks.min(Semaphore::MAX_PERMITS))),
            backlog: AtomicUsize::new(0),
            census: Arc::default(),
            wake: Notify::new(),
            worker: std::sync::Once::new(),
            host,
        })
    }

    /// Acts on a change to a task that another replica made.
    pub(crate) fn heard(&self, id: &str, session: Option<&str>, cancelled: bool) {
        tell_listeners(&self.host, id, session);
        if cancelled {
            self.interrupt(id);
        }
    }

    /// Has the task's worker, if it is here, read its record again.
    fn interrupt(&self, id: &str) {
        if let Some(running) = self.running.lock().get(id).cloned() {
            tokio::spawn(async move { running.lease.renew().await });
        }
    }
}

fn tell_listeners(host: &Host, id: &str, session: Option<&str>) {
    let change = Change::Task(id.into());
    host.hub.publish(&change);
    if let Some(session) = session {
        host.hub.publish_under(&Change::Task(session.into()), &change);
    }
}

/// Records that a task now has the status of `state`.
fn transition(host: &Host, source: Source<'_>, id: &str, state: &State) {
    let event = || EventKind::Task {
        task: format!("{id:.16}"),
        tool: state.tool.clone(),
        status: state.status.as_str(),
    };
    let Some(telemetry) = &host.telemetry else { return };
    telemetry.emit(source, event);
    if matches!(state.result, Some(Err(_) | Ok(ToolResult { is_error: true, .. }))) {
        telemetry.task_failed(&state.tool);
    }
}

/// What tells the other replicas of a change to a task, as part of the write that makes it.
fn announcement(host: &Host, id: &str, state: &State) -> Result<Option<Effect>> {
    let (id, session, cancelled) = (id.into(), state.session.clone(), state.cancelled);
    host.peers().map(|bus| bus.effect(None, &Signal::Task { id, session, cancelled })).transpose()
}

impl Flow {
    /// Goes on as a durable task from here, if the client takes tasks. The questions before this
    /// are asked within the call. [`#[tool]`](macro@crate::tool) sees this in a function's body;
    /// by hand, mark the tool with [`detaches`](crate::Tool::detaches).
    pub async fn detach(&mut self) {
        flow::detach(&self.cx).await;
    }

    /// Says what the task is doing, for the client to show. Outside a task this does nothing.
    pub async fn status(&mut self, message: impl Into<String>) -> Result<()> {
        let (cx, message) = (&self.cx, message.into());
        let recorder =
            cx.journal(|it| it.recorder.clone().filter(|_| cx.is_task() && !it.is_replaying()));
        let Some(recorder) = recorder else { return Ok(()) };
        let (id, session) = (recorder.lease.key(), Mutex::new(None));
        let change = |seen: &Record| {
            let mut state: State = seen.decode()?;
            if !state.cancelled {
                state.message = Some(message[..message.floor_char_boundary(4096)].into());
            }
            session.lock().clone_from(&state.session);
            let announcement = announcement(cx.host(), id, &state)?;
            Ok((Action::Update(seen.version, state.row()?), Vec::from_iter(announcement)))
        };
        patiently(Duration::MAX, || recorder.lease.commit(false, change)).await?;
        tell_listeners(cx.host(), id, session.lock().as_deref());
        Ok(())
    }
}
