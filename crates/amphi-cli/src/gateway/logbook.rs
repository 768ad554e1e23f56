//! What the gateway has to say about one upstream.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// How long a line is not repeated, and how many are remembered for that.
const QUIET: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 8;

/// A fault that every call runs into is logged once in a while, and not for each.
pub struct Logbook {
    name: String,
    recent: Mutex<VecDeque<(String, Instant)>>,
}

impl Logbook {
    pub fn new(name: String) -> Self {
        Self { name, recent: Mutex::default() }
    }

    pub fn note(&self, line: String) {
        let mut recent = self.recent.lock();
        if !recent.iter().any(|(said, when)| *said == line && when.elapsed() < QUIET) {
            super::log(&format!("[{}] {line}", self.name));
            recent.truncate(REMEMBERED - 1);
            recent.push_front((line, Instant::now()));
        }
    }
}
