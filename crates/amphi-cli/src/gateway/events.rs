//! What an upstream says during one call, on its way to the caller.

use std::{collections::VecDeque, sync::Arc};

use amphi::{
    Context, Error, Json,
    client::Call,
    model::{Answer, Log, LogLevel, Progress, Question},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// How many bytes of notices may wait for a caller that is slow to read. The upstream cannot be
/// made to wait, as other calls share its stream.
const MAX_WAITING: usize = 2 << 20;

pub enum Event {
    Progress(Progress),
    Log(Log),
    /// The task was read, and has this message.
    Status(Option<String>),
    Question(Box<Question>, oneshot::Sender<Answer>),
}

/// The upstream's end.
#[derive(Clone, Default)]
pub struct Events(Arc<(Mutex<Queue>, Notify)>);

/// The caller's end. To drop it fails the questions that have not been taken.
#[derive(Default)]
pub struct Receiver(Events);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Event>,
    size: usize,
    /// The newest progress that found no room.
    progress: Option<Progress>,
    /// The newest reading of the task.
    status: Option<Option<String>>,
    /// How many log messages found no room, and the highest of their levels.
    lost: Option<(usize, LogLevel)>,
    is_closed: bool,
}

impl Events {
    pub async fn ask(self, question: Question) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.send(Event::Question(Box::new(question), reply));
        answer.await.unwrap_or_else(|_| Answer::Failed(Error::failed("The caller did not answer")))
    }

    /// Has `call` tell what the caller wants to hear.
    pub fn hook<'a, T>(&self, mut call: Call<'a, T>, cx: &Context) -> Call<'a, T> {
        use LogLevel::*;
        let levels = [Debug, Info, Notice, Warning, Error, Critical, Alert, Emergency];
        if let Some(level) = levels.into_iter().find(|level| cx.wants_log(*level)) {
            let events = self.clone();
            call = call.on_log(level, move |it| events.send(Event::Log(it)));
        }
        if cx.wants_progress() {
            let events = self.clone();
            call = call.on_progress(move |it| events.send(Event::Progress(it)));
        }
        let events = self.clone();
        call.trace(cx.trace()).on_question(move |question| events.clone().ask(question))
    }

    pub fn send(&self, event: Event) {
        let (queue, arrived) = &*self.0;
        queue.lock().push(event);
        arrived.notify_one();
    }
}

impl Receiver {
    pub fn sender(&self) -> Events {
        self.0.clone()
    }

    pub async fn next(&self) -> Event {
        loop {
            match self.try_next() {
                Some(event) => return event,
                None => self.0.0.1.notified().await,
            }
        }
    }

    pub fn try_next(&self) -> Option<Event> {
        self.0.0.0.lock().pop()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        *self.0.0.0.lock() = Queue { is_closed: true, ..Queue::default() };
    }
}

impl Queue {
    fn push(&mut self, event: Event) {
        let is_full = self.size >= MAX_WAITING;
        match event {
            _ if self.is_closed => {}
            Event::Status(message) => self.status = Some(message),
            Event::Progress(it) if is_full || self.progress.is_some() => self.progress = Some(it),
            Event::Log(log) if is_full => {
                let (count, level) = self.lost.unwrap_or((0, log.level));
                self.lost = Some((count + 1, level.max(log.level)));
            }
            event => {
                self.size += event.size();
                self.waiting.push_back(event);
            }
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let loss = |(count, level)| {
            let text = format!("{count} log messages came too fast to be passed on");
            Event::Log(Log::new(level, Json::string(&text)).logger("amphi"))
        };
        (self.waiting.pop_front().inspect(|event| self.size -= event.size()))
            .or_else(|| self.progress.take().map(Event::Progress))
            .or_else(|| self.lost.take().map(loss))
            .or_else(|| self.status.take().map(Event::Status))
    }
}

impl Event {
    fn size(&self) -> usize {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        size_of::<Self>()
            + match self {
                Self::Progress(progress) => length(&progress.message),
                Self::Log(log) => log.data.as_str().len() + length(&log.logger),
                Self::Status(_) | Self::Question(..) => 0,
            }
    }
}
