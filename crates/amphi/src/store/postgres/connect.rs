//! Connections to whichever host answers, and the running of one statement on them.

use std::{future::poll_fn, sync::Arc, time::Duration};

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError, Runtime, TimeoutType};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_postgres::{
    AsyncMessage, Config, Row,
    config::LoadBalanceHosts,
    error::{Severity, SqlState},
};

use super::{Value, explained, sql, target::Target};
use crate::store::backend::{StoreResult, Unconfirmed};

/// How long to wait for a free connection, and for an answer. The database gives a statement up
/// sooner (see [`sql::SESSION`]), as only its word shows that the statement had no effect.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// How long a connection whose statement will not end keeps its place in the pool.
const LINGER: Duration = Duration::from_secs(30);

const POOL_SIZE: usize = 16;
const SILENCE: &str = "PostgreSQL did not answer in time";

pub(super) struct Connections {
    target: Target,
    /// One for each host.
    pools: Vec<Pool>,
    /// The host that last gave a connection.
    current: watch::Sender<usize>,
}

impl Connections {
    pub(super) fn new(target: Target) -> StoreResult<Self> {
        let pool = |host: &Config| {
            let set_up = Hook::async_fn(|client, _| {
                Box::pin(async move {
                    let set = timeout(PATIENCE, client.batch_execute(sql::SESSION)).await;
                    set.map_err(|_| HookError::message(SILENCE))?.map_err(HookError::Backend)
                })
            });
            Pool::builder(Manager::new(host.clone(), target.tls.clone()))
                .max_size(POOL_SIZE)
                .runtime(Runtime::Tokio1)
                .wait_timeout(Some(PATIENCE))
                .create_timeout(Some(time_to_connect(host)))
                .post_create(set_up)
                .build()
        };
        let pools = target.hosts.iter().map(pool).collect::<Result<Vec<_>, _>>()?;
        let first = match target.hosts[0].get_load_balance_hosts() {
            LoadBalanceHosts::Random => rand::random_range(0..pools.len()),
            _ => 0,
        };
        Ok(Self { target, pools, current: watch::Sender::new(first) })
    }

    /// A connection to the current host, or else to the next that gives one.
    pub(super) async fn get(&self) -> StoreResult<Object> {
        let (first, mut causes) = (*self.current.borrow(), Vec::new());
        for index in (first..self.pools.len()).chain(0..first) {
            match self.pools[index].get().await {
                Ok(client) => {
                    if index != first {
                        self.current.send_if_modified(|it| std::mem::replace(it, index) != index);
                        self.pools[first].retain(|_, _| false);
                    }
                    return Ok(client);
                }
                Err(busy @ PoolError::Timeout(TimeoutType::Wait)) => return Err(explained(busy)),
                Err(error) => causes.push(explained(error).to_string()),
            }
        }
        Err(causes.join("; ").into())
    }

    /// Runs one statement as a transaction. Any error but [`Unconfirmed`] shows that it had no effect.
    pub(super) async fn query(&self, sql: &str, values: &[Value<'_>]) -> StoreResult<Vec<Row>> {
        let client = self.get().await?;
        let (failure, sent) = match timeout(PATIENCE, client.prepare_cached(sql)).await {
            Ok(Ok(statement)) => match timeout(PATIENCE, client.query(&statement, values)).await {
                Ok(Ok(rows)) => return Ok(rows),
                failed => (failed.ok().and_then(Result::err), true),
            },
            failed => (failed.ok().and_then(Result::err), false),
        };
        let refused = failure.as_ref().is_some_and(is_refusal);
        let code = failure.as_ref().and_then(tokio_postgres::Error::code);
        if !refused || code == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
            // The host is gone or is no longer the primary, so its idle connections are no better.
            Object::pool(&client).inspect(|pool| drop(pool.retain(|_, _| false)));
            match failure {
                Some(_) => drop(Object::take(client)),
                None => self.abandon(client),
            }
        }
        let cause = failure.map_or_else(|| SILENCE.into(), explained);
        Err(if sent && !refused { Unconfirmed(cause.to_string()).into() } else { cause })
    }

    /// Closing a connection does not stop its statement. So this cancels it, and holds its place
    /// until it has ended, or the database would gain a process with each that is given up.
    fn abandon(&self, client: Object) {
        let tls = self.target.tls.clone();
        tokio::spawn(async move {
            if let Ok(Ok(())) = timeout(PATIENCE, client.cancel_token().cancel_query(tls)).await {
                timeout(LINGER, client.batch_execute("")).await.ok();
            }
            // The cancellation may still be on its way, and must not meet another statement.
            drop(Object::take(client));
        });
    }

    /// Passes on the current host's notifications for ever.
    pub(super) async fn listen(self: Arc<Self>, notified: Arc<Notify>) {
        let mut current = self.current.subscribe();
        loop {
            let host = &self.target.hosts[*current.borrow_and_update()];
            tokio::select! {
                () = self.listen_to(host, &notified) => {}
                _ = current.changed() => {}
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// `LISTEN` needs a connection of its own.
    async fn listen_to(&self, host: &Config, notified: &Notify) {
        let connected = timeout(time_to_connect(host), host.connect(self.target.tls.clone())).await;
        let Ok(Ok((client, mut connection))) = connected else { return };
        let listen = format!("LISTEN {}", sql::CHANNEL);
        let receive = async {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    notified.notify_one();
                }
            }
        };
        tokio::select! {
            () = receive => {}
            Err(_) = client.batch_execute(&listen) => {}
        }
    }
}

/// The driver's timeout is for reaching one address. As much again is for the host's next address
/// and the handshake.
fn time_to_connect(host: &Config) -> Duration {
    host.get_connect_timeout().map_or(PATIENCE, |limit| limit.saturating_mul(2))
}

/// Whether the database itself said that it rolled the statement back. A fatal error can follow a
/// commit, and class 08 is how a pooler says that it has lost the database.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| {
        error.parsed_severity() == Some(Severity::Error)
            && !error.code().code().starts_with("08")
            && *error.code() != SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN
    })
}
