//! What is measured.

mod client;
mod core;
mod flows;
mod gateway;
mod identity;
mod telemetry;
mod work;

use std::time::Duration;

use serde_json::{Value, json};

use crate::{load, table::Group};

/// What the reply to [`add`] holds.
const SUM: &str = r#""text":"42""#;

pub struct Run {
    pub time: Duration,
    pub postgres: Option<String>,
}

pub fn all(run: &Run) -> Vec<Group> {
    let [modern, session, stdio] = work::groups(run);
    vec![
        core::group(run),
        modern,
        session,
        stdio,
        flows::questions(run),
        flows::tasks(run),
        identity::group(run),
        telemetry::group(run),
        client::group(run),
        client::command_line(),
        gateway::group(run),
    ]
}

fn add() -> Value {
    load::plain_call("add", json!({"a": 12, "b": 30}))
}
