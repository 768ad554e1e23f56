//! Finds the call that a question belongs to, where the upstream does not say.
//!
//! A question is a call's only when that call is the one that runs in the process, parked calls
//! aside. So that this is the rule, tools that ask, or are not yet known, take turns.
//!
//! An upstream sends no word when a call that was given up has stopped. After one, no question of
//! that process is given to any call, and tools that ask need another process.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use amphi::{
    Error,
    model::{Answer, Question, Root},
};
use tokio::sync::{Mutex, OwnedMutexGuard, broadcast, mpsc, watch};

use super::events::Events;

/// How long a question is held for the other calls to finish.
const HOLD: Duration = Duration::from_secs(30);

/// How long a turn waits for a doubt that may pass.
const SETTLING: Duration = Duration::from_secs(2);

/// How many tools' habits are remembered, and how many tasks that nobody waits for.
const MAX_KNOWN: usize = 4096;

/// As many questions as a client has open at once.
const MAX_ROLL_CALLS: usize = 256;

pub struct Turns {
    turn: Arc<Mutex<()>>,
    state: watch::Sender<State>,
    /// Each question that is still open drops what is sent here.
    roll_calls: broadcast::Sender<mpsc::Sender<()>>,
    habits: Arc<Habits>,
    roots: Vec<Root>,
}

/// What each tool has been seen to do, in one process or those before it.
#[derive(Default)]
pub struct Habits(parking_lot::Mutex<HashMap<String, Habit>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Habit {
    Quiet,
    /// Servers commonly do that once, so it is not worth a new process.
    AsksForRoots,
    Asks,
}

#[derive(Default)]
struct State {
    calls: HashMap<u64, Call>,
    serial: u64,
    /// How many questions wait for their call to be known. Nothing is admitted meanwhile.
    held: usize,
    /// How many calls have ended other than well. A held question may have been theirs.
    mishaps: u64,
    /// A call that was given up may run on.
    has_stray: bool,
    /// Tasks that are not yet waited for, whose questions would come here like a call's.
    unclaimed: HashSet<String>,
}

struct Call {
    name: String,
    events: Events,
    is_parked: bool,
    /// The upstream took its question back, so it runs on though it is parked here.
    has_withdrawn: bool,
}

/// A call's place among those of its process, given up when this is dropped.
pub struct Ticket {
    turns: Arc<Turns>,
    /// A task has none, as its questions say whose they are.
    id: Option<u64>,
    turn: Option<OwnedMutexGuard<()>>,
    ending: Ending,
}

pub enum Ending {
    /// It was given up, or has not been heard from.
    Unknown,
    Succeeded,
    Failed,
    /// It goes on as the task with this id.
    Task(String),
}

impl Turns {
    pub fn new(roots: Vec<Root>, habits: Arc<Habits>) -> Arc<Self> {
        let ((turn, state), roll_calls) =
            (Default::default(), broadcast::Sender::new(MAX_ROLL_CALLS));
        Arc::new(Self { turn, state, roll_calls, habits, roots })
    }

    /// Waits until a call of `name` may be sent. `None` if it is likely to ask, and its question
    /// could not be told from another call's: it needs a new process.
    pub async fn enter(self: Arc<Self>, name: &str, events: Events) -> Option<Ticket> {
        let mut turn = None;
        if self.habits.of(name) != Some(Habit::Quiet) {
            turn = Some(self.turn.clone().lock_owned().await);
            if !self.settles().await && self.habits.is_likely_to_ask(name) {
                return None;
            }
        }
        let call = Call { name: name.into(), events, is_parked: false, has_withdrawn: false };
        let mut id = 0;
        self.admit(|state| {
            (id, state.serial) = (state.serial, state.serial + 1);
            state.calls.insert(id, call);
        })
        .await;
        Some(Ticket { turns: self, id: Some(id), turn, ending: Ending::Unknown })
    }

    /// The place of a wait for a task.
    pub fn follow(self: Arc<Self>) -> Ticket {
        Ticket { turns: self, id: None, turn: None, ending: Ending::Unknown }
    }

    /// The questions of this task now go to the call that waits for it.
    pub fn claim(&self, task: &str) {
        self.state.send_if_modified(|state| state.unclaimed.remove(task));
    }

    /// Hands `question` to its call, and gives the answer.
    pub async fn attribute(self: Arc<Self>, question: Question) -> Answer {
        let is_roots = matches!(question, Question::Roots);
        let Some((id, name, events)) = self.owner().await else {
            let why = "The gateway cannot tell which call this question is for";
            return if is_roots {
                Answer::Roots(self.roots.clone())
            } else {
                Answer::Failed(Error::failed(why))
            };
        };
        self.habits.learn(name, if is_roots { Habit::AsksForRoots } else { Habit::Asks });
        self.change(id, |call| call.has_withdrawn = false);
        let mut roll_calls = self.roll_calls.subscribe();
        let attend = pin!(async {
            loop {
                let _present = roll_calls.recv().await;
                // What has been withdrawn is not polled again.
                tokio::task::yield_now().await;
            }
        });
        // Declared last, so that a withdrawal is noted before it ends a roll call.
        let mut withdrawn = Withdrawn(&self, Some(id));
        let answer = tokio::select! {
            answer = events.ask(question) => answer,
            never = attend => never,
        };
        withdrawn.1 = None;
        answer
    }

    /// The one call that a question which has just come can be from, once the others have finished.
    async fn owner(&self) -> Option<(u64, String, Events)> {
        let (_held, mut changes) = (Held::new(self), self.state.subscribe());
        let (mut suspects, mishaps, was_in_doubt) = {
            let state = self.state.borrow();
            let calls = state.calls.iter().filter(|it| it.1.runs() || state.calls.len() == 1);
            (calls.map(|(id, _)| *id).collect::<Vec<_>>(), state.mishaps, state.is_in_doubt())
        };
        self.call_roll().await;
        let late = |it: &(&u64, &Call)| it.1.has_withdrawn && !suspects.contains(it.0);
        let late: Vec<_> = self.state.borrow().calls.iter().filter(late).map(|it| *it.0).collect();
        suspects.extend(late);
        let is_in_doubt = |state: &State| was_in_doubt || state.mishaps != mishaps;
        let is_decided = |state: &State| is_in_doubt(state) || state.among(&suspects).count() <= 1;
        tokio::time::timeout(HOLD, async { drop(changes.wait_for(is_decided).await) }).await.ok();
        let state = self.state.borrow();
        match state.among(&suspects).collect::<Vec<_>>()[..] {
            [(id, call)] if !is_in_doubt(&state) => {
                Some((id, call.name.clone(), call.events.clone()))
            }
            ref left => {
                left.iter().for_each(|(_, call)| self.habits.learn(call.name.clone(), Habit::Asks));
                None
            }
        }
    }

    /// Waits until all withdrawals that came before now have been noted. Each is the drop of a
    /// task, which the runtime may get to after a question that came later.
    async fn call_roll(&self) {
        let (call, mut absent) = mpsc::channel(1);
        drop(self.roll_calls.send(call));
        absent.recv().await;
    }

    /// Whether, after a short wait, all that runs in the process is accounted for.
    async fn settles(&self) -> bool {
        let is_clear = |state: &State| {
            !state.is_in_doubt() && !state.calls.values().any(|it| it.is_parked && it.runs())
        };
        // A task would be lost with its process, so it is waited for in any case.
        let is_decided =
            |state: &State| is_clear(state) || state.has_stray && state.unclaimed.is_empty();
        let mut changes = self.state.subscribe();
        let deciding = async { drop(changes.wait_for(is_decided).await) };
        if tokio::time::timeout(SETTLING, deciding).await.is_err() {
            self.state.send_modify(State::give_up_tasks);
        }
        is_clear(&self.state.borrow())
    }

    /// Makes `change` once no question is held.
    async fn admit(&self, change: impl FnOnce(&mut State)) {
        let (mut change, mut changes) = (Some(change), self.state.subscribe());
        let mut attempt = |state: &mut State| {
            change.take_if(|_| state.held == 0).map(|change| change(state)).is_some()
        };
        while !self.state.send_if_modified(&mut attempt) {
            changes.changed().await.ok();
        }
    }

    fn change(&self, id: u64, change: impl FnOnce(&mut Call)) {
        self.state.send_if_modified(|state| state.calls.get_mut(&id).map(change).is_some());
    }
}

impl Habits {
    fn of(&self, name: &str) -> Option<Habit> {
        self.0.lock().get(name).copied()
    }

    /// A tool that is not known is judged by the others.
    fn is_likely_to_ask(&self, name: &str) -> bool {
        let all = self.0.lock();
        all.get(name).or_else(|| all.values().max()) == Some(&Habit::Asks)
    }

    fn learn(&self, name: String, habit: Habit) {
        let mut all = self.0.lock();
        if all.len() < MAX_KNOWN || all.contains_key(&name) {
            let known = all.entry(name).or_insert(habit);
            *known = habit.max(*known);
        }
    }
}

impl State {
    fn is_in_doubt(&self) -> bool {
        self.has_stray || !self.unclaimed.is_empty()
    }

    fn among<'a>(&'a self, ids: &'a [u64]) -> impl Iterator<Item = (u64, &'a Call)> {
        ids.iter().filter_map(|id| Some((*id, self.calls.get(id)?)))
    }

    fn give_up_tasks(&mut self) {
        self.has_stray |= !self.unclaimed.is_empty();
        self.unclaimed.clear();
    }
}

impl Call {
    fn runs(&self) -> bool {
        !self.is_parked || self.has_withdrawn
    }
}

impl Ticket {
    /// The call waits for an answer, and so holds up no other.
    pub fn park(&mut self) {
        self.id.inspect(|id| self.turns.change(*id, |call| call.is_parked = true));
        self.turn = None;
    }

    /// Waits until the call may be given its answer.
    pub async fn resume(&mut self) {
        let Some(id) = self.id else { return };
        self.turn = Some(self.turns.turn.clone().lock_owned().await);
        let run = |call: &mut Call| (call.is_parked, call.has_withdrawn) = (false, false);
        self.turns.admit(|state| state.calls.get_mut(&id).into_iter().for_each(run)).await;
    }

    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.turns.state.send_modify(|state| {
            let call = self.id.and_then(|id| state.calls.remove(&id));
            state.mishaps += u64::from(call.is_some() && !matches!(self.ending, Ending::Succeeded));
            match (call, &self.ending) {
                (Some(call), Ending::Succeeded) => self.turns.habits.learn(call.name, Habit::Quiet),
                (_, Ending::Succeeded | Ending::Failed) => {}
                (_, Ending::Unknown) => state.has_stray = true,
                (_, Ending::Task(id)) => {
                    state.unclaimed.insert(id.clone());
                    if state.unclaimed.len() > MAX_KNOWN {
                        state.give_up_tasks();
                    }
                }
            }
        });
    }
}

struct Held<'a>(&'a Turns);

impl<'a> Held<'a> {
    fn new(turns: &'a Turns) -> Self {
        turns.state.send_modify(|state| state.held += 1);
        Self(turns)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.held -= 1);
    }
}

/// Notes that the upstream has taken back the question of this call.
struct Withdrawn<'a>(&'a Turns, Option<u64>);

impl Drop for Withdrawn<'_> {
    fn drop(&mut self) {
        self.1.inspect(|id| self.0.change(*id, |call| call.has_withdrawn = true));
    }
}
