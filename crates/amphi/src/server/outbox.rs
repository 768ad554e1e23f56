//! What passes between a handler and the code that polls it.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU8, Ordering},
    task::Waker,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{flow::Journal, model::Notice, telemetry::TraceContext};

/// How many notices may wait for a slow client before the handler has to.
const CAPACITY: usize = 32;

/// Why a handler is to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// After the step that it is in, for another replica to go on. The handler is not told.
    Yielding = 1,
    /// After the step that it is in, with an error for the client.
    TimedOut = 2,
    /// After the step that it is in.
    Cancelled = 3,
    /// At once: its work is another's now.
    Aborted = 4,
}

#[derive(Default)]
pub(crate) struct Outbox {
    stop: AtomicU8,
    shared: Mutex<Shared>,
    /// There is room again, or the call has stopped.
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct Shared {
    notices: VecDeque<Notice>,
    /// Nothing more can reach the client.
    closed: bool,
    /// A question is out.
    pub(crate) is_asking: bool,
    /// What later runs and spans continue.
    pub(crate) trace: Option<Box<TraceContext>>,
    pub(super) progress: Option<f64>,
    /// When progress last became a task's status.
    pub(super) status_set: Option<tokio::time::Instant>,
    pub(crate) waker: Option<Waker>,
    /// Made when the handler first uses its flow.
    pub(crate) journal: Option<Box<Journal>>,
}

impl Outbox {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// Queues a notice, waiting while the client is slow.
    pub(crate) async fn send(&self, notice: Notice) {
        loop {
            let room = self.changed.notified();
            {
                let mut shared = self.lock();
                if shared.closed {
                    return;
                }
                if shared.notices.len() < CAPACITY {
                    shared.notices.reserve_exact(1);
                    shared.notices.push_back(notice);
                    return shared.wake();
                }
            }
            room.await;
        }
    }

    /// The next notice. If there is none, `waker` is told of one; without a waker, no more are taken.
    pub(crate) fn take(&self, waker: Option<&Waker>) -> Option<Notice> {
        let mut shared = self.lock();
        let notice = shared.notices.pop_front();
        match (&notice, waker) {
            (Some(_), _) if shared.notices.len() == CAPACITY - 1 => self.changed.notify_waiters(),
            (Some(_), _) => {}
            (None, Some(waker)) => shared.watch(waker),
            (None, None) => shared.closed = true,
        }
        notice
    }

    /// Drops what is queued and all that follows.
    pub(crate) fn close(&self) {
        let mut shared = self.lock();
        shared.closed = true;
        shared.notices.clear();
        self.changed.notify_waiters();
    }

    pub(crate) fn stop(&self, why: Stop) {
        self.stop.fetch_max(why as u8, Ordering::SeqCst);
        self.lock().wake();
        self.changed.notify_waiters();
    }

    pub(crate) fn stopped(&self) -> Option<Stop> {
        let stop = self.stop.load(Ordering::SeqCst);
        [Stop::Yielding, Stop::TimedOut, Stop::Cancelled, Stop::Aborted]
            .into_iter()
            .find(|why| *why as u8 == stop)
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.stopped().is_some_and(|why| why != Stop::Yielding)
    }

    pub(crate) async fn until_cancelled(&self) {
        loop {
            let changed = self.changed.notified();
            if self.is_cancelled() {
                return;
            }
            changed.await;
        }
    }
}

impl Shared {
    pub(crate) fn watch(&mut self, waker: &Waker) {
        if !self.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.waker = Some(waker.clone());
        }
    }

    pub(crate) fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.is_replaying())
    }
}
