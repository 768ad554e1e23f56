//! A store in PostgreSQL, for replicas on several machines.

mod connect;
mod sql;
mod target;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use deadpool_postgres::Object;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Notify, task::AbortHandle};
use tokio_postgres::types::ToSql;

use self::{
    connect::{Connections, PATIENCE},
    target::Target,
};
use super::{
    Action, Due, Effect, Record, Row, Scan, Space, Write,
    backend::{Backend, MESSAGE_LIFE, Pending, SWEEP_BATCH, SWEEP_BYTES, StoreResult, range},
    millis,
};

type Value<'a> = &'a (dyn ToSql + Sync);

pub(super) struct Postgres {
    connections: Arc<Connections>,
    server: String,
    notified: Arc<Notify>,
    listener: AbortHandle,
}

impl Postgres {
    pub(super) async fn open(url: &str, server: &str) -> StoreResult<Self> {
        let connections = Arc::new(Connections::new(Target::parse(url)?)?);
        migrate(connections.get().await?).await?;
        let notified = Arc::new(Notify::new());
        let listener = tokio::spawn(connections.clone().listen(notified.clone())).abort_handle();
        Ok(Self { connections, server: server.replace('\0', ""), notified, listener })
    }

    async fn records(&self, sql: &str, values: &[Value<'_>]) -> StoreResult<Vec<Record>> {
        let record = |row: tokio_postgres::Row| {
            Ok(Record {
                key: row.try_get(0)?,
                value: row.try_get::<_, Vec<u8>>(1)?.into(),
                version: row.try_get::<_, i64>(2)? as u64,
                claims: row.try_get::<_, i64>(3)? as u64,
                due_in: row.try_get(4)?,
            })
        };
        self.connections.query(sql, values).await?.into_iter().map(record).collect()
    }

    /// One statement, so one round trip and one transaction.
    async fn apply(&self, write: Write) -> StoreResult<bool> {
        let (mut keys, mut notes, mut lives) = (Vec::new(), Vec::new(), Vec::new());
        let (mut forgotten, mut messages) = (range("\u{7f}"), Vec::new());
        for effect in &write.effects {
            match effect {
                Effect::Note { key, value, life } => {
                    keys.push(key);
                    notes.push(&**value);
                    lives.push(millis(*life) as i64);
                }
                Effect::Forget(prefix) => forgotten = range(prefix),
                Effect::Publish(body) => messages.push(&**body),
            }
        }
        let empty = Row::new(Bytes::new());
        let (guard, version, row) = match &write.action {
            Action::Nothing => (sql::NOTHING, 0, &empty),
            Action::Insert(row) => (sql::PUT, 0, row),
            Action::Put(row) => (sql::PUT, 1, row),
            Action::Update(version, row) => (sql::UPDATE, *version as i64, row),
            Action::Touch(version, true) => (sql::RENEW, *version as i64, &empty.due(Due::Claimed)),
            Action::Touch(version, false) => (sql::CHECK, *version as i64, &empty),
            Action::Delete => (sql::DELETE, 0, &empty),
        };
        let parts = [!keys.is_empty(), forgotten.0 != "\u{7f}", !messages.is_empty()];
        let values: [Value<'_>; 19] = [
            &self.server,
            &(write.space as i16),
            &write.key,
            &version,
            &&*row.value,
            &row.due.claims(),
            &row.life.map(|life| millis(life) as i64),
            &(row.due == Due::Keep),
            &row.due.wait(),
            &row.queue,
            &row.owner,
            &row.label,
            &keys,
            &notes,
            &lives,
            &forgotten.0,
            &forgotten.1,
            &messages,
            &(millis(MESSAGE_LIFE) as i64),
        ];
        Ok(!self.connections.query(&sql::write(guard, parts), &values).await?.is_empty())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl Backend for Postgres {
    fn get<'a>(&'a self, space: Space, key: &'a str) -> Pending<'a, Option<Record>> {
        Box::pin(async move {
            Ok(self.records(sql::GET, &[&self.server, &(space as i16), &key]).await?.pop())
        })
    }

    fn scan(&self, scan: Scan) -> Pending<'_, Vec<Record>> {
        Box::pin(async move {
            let sql = if scan.owner.is_some() { sql::SCAN_OWNED } else { sql::SCAN };
            let ((first, end), space, limit) = (scan.range(), scan.space as i16, scan.limit as i64);
            self.records(sql, &[&self.server, &space, &first, &end, &scan.owner, &limit]).await
        })
    }

    fn write(&self, write: Write) -> Pending<'_, bool> {
        self.apply(write).boxed()
    }

    fn claim(&self, queues: Vec<String>, limit: usize) -> Pending<'_, Vec<Record>> {
        Box::pin(async move {
            let lease = Due::Claimed.wait();
            self.records(sql::CLAIM, &[&self.server, &queues, &(limit as i64), &lease]).await
        })
    }

    fn tally(&self, space: Space) -> Pending<'_, Vec<(String, u64)>> {
        Box::pin(async move {
            let rows = self.connections.query(sql::TALLY, &[&self.server, &(space as i16)]).await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as u64))).collect()
        })
    }

    fn sweep(&self) -> Pending<'_, bool> {
        Box::pin(async move {
            let limits: [Value<'_>; 2] = [&(SWEEP_BATCH as i64), &SWEEP_BYTES];
            let records = self.connections.query(sql::SWEEP_RECORDS, &limits).await?;
            let messages = self.connections.query(sql::SWEEP_MESSAGES, &limits).await?;
            Ok(!records.is_empty() || !messages.is_empty())
        })
    }

    fn messages(&self, cursor: Option<String>) -> Pending<'_, (String, Vec<Bytes>)> {
        Box::pin(async move {
            let rows = self.connections.query(sql::MESSAGES, &[&self.server, &cursor]).await?;
            let row = rows.first().ok_or("PostgreSQL gave no snapshot")?;
            let bodies: Vec<Vec<u8>> = row.try_get(1)?;
            Ok((row.try_get(0)?, bodies.into_iter().map(Bytes::from).collect()))
        })
    }

    // A notification can be lost, so it only shortens the wait.
    fn next_look(&self, _: bool) -> BoxFuture<'_, ()> {
        let wait = tokio::time::timeout(Duration::from_millis(250), self.notified.notified());
        wait.map(drop).boxed()
    }
}

/// Makes the tables if they are not there. Replicas that start together take turns.
async fn migrate(mut client: Object) -> StoreResult<()> {
    let format = async {
        let transaction = client.transaction().await?;
        transaction.batch_execute("SELECT pg_advisory_xact_lock(x'616d706869'::bigint)").await?;
        let exists = "SELECT FROM pg_tables
                      WHERE tablename = 'amphi_format' AND schemaname = ANY(current_schemas(false))";
        if transaction.query(exists, &[]).await?.is_empty() {
            transaction.batch_execute(sql::TABLES).await?;
        }
        let format = transaction.query_one("SELECT max(format) FROM amphi_format", &[]).await?;
        transaction.commit().await?;
        format.try_get::<_, i32>(0)
    };
    match tokio::time::timeout(3 * PATIENCE, format).await?.map_err(explained)? {
        sql::FORMAT => Ok(()),
        other => Err(format!(
            "it has format {other}, and this build reads format {}; it was left as it is",
            sql::FORMAT
        )
        .into()),
    }
}

/// The driver keeps the cause of an error in its sources. The details of a database error can
/// quote values, so they are left out.
fn explained(error: impl std::error::Error) -> Box<dyn std::error::Error + Send + Sync> {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    let text = causes.last().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
    text.lines().next().unwrap_or_default().into()
}
