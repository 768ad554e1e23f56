//! What it costs to know the caller, against the same server open to all.

use std::{
    cell::{Cell, LazyCell},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use serde_json::json;

use super::{Run, SUM, add};
use crate::{
    issuer::Issuer,
    load::{self, CALLERS},
    process::Program,
    table::{Goal, Group, Row},
    wire::{self, Connection},
};

const AUDIENCE: &str = "http://127.0.0.1/mcp";
const USERS: usize = 10_000;

/// An issuer's URL, and a call with a token of each of its users.
type Calls = Result<(String, Vec<Vec<u8>>)>;

pub fn group(run: &Run) -> Group {
    let (time, server) = (run.time, || Program::ours("bench-server"));
    let same = move |program: Program, request: Vec<u8>, expected| {
        move || {
            let (server, request) = (program.on_http(), request.clone());
            async move { load::same_request(server?, time, request, expected).await }
        }
    };
    let open = || same(server(), wire::modern("/mcp", "", &add()), SUM);
    let calls = Rc::new(LazyCell::<Calls>::new(sign));
    let with_tokens = |row: Row, users, again: Option<Duration>| {
        let calls = calls.clone();
        row.cell(open()).cell(move || {
            let calls = calls.clone();
            async move { by_users(&calls, users, again).await }
        })
    };
    let list = wire::described(wire::message("tools/list", json!({})), json!({}));
    let rows = vec![
        Row::scaled(
            "Call with a known JWT, of 1,000 users",
            "µs",
            Goal::AtMostTimes(0, 1.15),
            USERS / 10,
            |row, users| with_tokens(row, users, Some(time)),
        ),
        with_tokens(Row::new("Call with a new JWT, RS256", "µs", Goal::Beside(0)), USERS, None),
        Row::new("List of 100 tools, filtered by caller", "µs", Goal::AtMostTimes(0, 2.0))
            .cell(same(server(), wire::modern("/mcp", "", &list), "search_issue"))
            .cell(same(
                server().with(&["--token", "an-api-key-for-the-benchmark", "--filtered"]),
                wire::modern(
                    "/mcp",
                    "Authorization: Bearer an-api-key-for-the-benchmark\r\n",
                    &list,
                ),
                "search_issue",
            )),
    ];
    Group { name: "Identity", columns: &["amphi, open", "amphi"], rows }
}

fn sign() -> Calls {
    let issuer = Issuer::start()?;
    let call = |user| {
        let header = format!("Authorization: Bearer {}\r\n", issuer.token(user, AUDIENCE)?);
        Ok(wire::modern("/mcp", &header, &add()))
    };
    Ok((issuer.url.clone(), (0..USERS).map(call).collect::<Result<_>>()?))
}

/// Microseconds of CPU for each user's first call, or with `again` for those that follow.
async fn by_users(calls: &Calls, users: usize, again: Option<Duration>) -> Result<f64> {
    let (issuer, calls) = calls.as_ref().map_err(|error| anyhow!("{error}"))?;
    let program = Program::ours("bench-server").with(&["--issuer", issuer]);
    let (server, turn) = (program.on_http_with(&[("AMPHI_PUBLIC_URL", AUDIENCE)])?, Cell::new(0));
    let call = async |_, connection: &mut Connection| {
        let request = &calls[turn.replace(turn.get() + 1) % users];
        load::check(connection.send(request).await?, SUM)
    };
    // The first call fetches the keys.
    call(0, &mut Connection::open(server.address).await?).await?;
    let before = server.cpu()?;
    let caller = async |index| {
        let mut connection = Connection::open(server.address).await?;
        while turn.get() < users {
            call(index, &mut connection).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CALLERS).map(caller)).await?;
    match again {
        Some(time) => Ok(load::repeat(&server, CALLERS, time, call).await?.cpu),
        None => Ok((server.cpu()? - before) / (users - 1) as f64),
    }
}
