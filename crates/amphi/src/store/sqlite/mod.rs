//! A store in one SQLite file, which several processes may share.
//!
//! One thread writes, committing together all the writes that wait, and one reads. Long
//! reads have a third connection, so that they hold up neither.

mod file;
mod sql;

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::{
    Record, Scan, Space, Write,
    backend::{Backend, Pending, StoreResult, Unconfirmed},
};

/// How many jobs may wait for each thread, and so how many share a commit.
const QUEUE: usize = 1024;

/// Runs its statements, and gives what tells its caller once the outcome of the commit is known.
type Job = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Report> + Send>;
type Report = Box<dyn FnOnce(Result<(), Unconfirmed>) + Send>;

pub(super) struct Sqlite {
    server: Arc<str>,
    writer: mpsc::Sender<Job>,
    reader: mpsc::Sender<Job>,
    surveyor: Arc<Mutex<Connection>>,
}

impl Sqlite {
    pub(super) async fn open(path: PathBuf, server: &str) -> StoreResult<Self> {
        let (writing, reading, surveying) = tokio::task::spawn_blocking(move || {
            StoreResult::Ok((file::open(&path)?, file::connect(&path)?, file::connect(&path)?))
        })
        .await??;
        let (writer, writes) = mpsc::channel(QUEUE);
        let (reader, reads) = mpsc::channel(QUEUE);
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        thread("amphi-store-write").spawn(move || write_loop(writing, writes))?;
        thread("amphi-store-read").spawn(move || read_loop(&reading, reads))?;
        Ok(Self { server: server.into(), writer, reader, surveyor: Arc::new(surveying.into()) })
    }

    fn run<'a, T: Send + 'static>(
        &'a self,
        thread: &'a mpsc::Sender<Job>,
        work: impl FnOnce(sql::Sql<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Pending<'a, T> {
        let (server, (done, outcome)) = (self.server.clone(), oneshot::channel());
        let job: Job = Box::new(move |connection| {
            let value = work(sql::Sql::now(connection, &server))?;
            Ok(Box::new(move |commit| drop(done.send(commit.map(|()| value)))))
        });
        Box::pin(async move {
            thread.send(job).await.map_err(|_| "the SQLite thread has stopped")?;
            Ok(outcome.await.map_err(|_| "SQLite did not complete the work")??)
        })
    }

    /// For a read whose time grows with what is stored.
    async fn survey<T: Send + 'static>(
        &self,
        work: impl FnOnce(sql::Sql<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<T> {
        let (server, connection) = (self.server.clone(), self.surveyor.clone());
        let read = move || work(sql::Sql::now(&connection.lock(), &server));
        Ok(tokio::task::spawn_blocking(read).await??)
    }
}

fn write_loop(mut connection: Connection, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        let batch = jobs.drain(..);
        let commit = || {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let reports = batch.map(|job| job(&transaction)).collect::<Result<Vec<_>, _>>()?;
            match transaction.commit() {
                // The log may hold the commit though its sync failed, and a restart would find it.
                Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::SystemIoFailure) => {
                    Ok((reports, Err(cause.to_string())))
                }
                committed => committed.map(|()| (reports, Ok(()))),
            }
        };
        match commit() {
            Ok((reports, commit)) => {
                reports.into_iter().for_each(|report| report(commit.clone().map_err(Unconfirmed)));
            }
            Err(cause) => log!(warn, "SQLite could not commit: {cause}"),
        }
    }
}

fn read_loop(connection: &Connection, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        // One snapshot serves all that wait, as each was asked for before it is taken.
        let snapshot = (jobs.len() > 1).then(|| connection.unchecked_transaction());
        let outcomes: Vec<_> = jobs.drain(..).map(|job| job(connection)).collect();
        drop(snapshot);
        for outcome in outcomes {
            match outcome {
                Ok(report) => report(Ok(())),
                Err(cause) => log!(warn, "SQLite could not read: {cause}"),
            }
        }
    }
}

impl Backend for Sqlite {
    fn get<'a>(&'a self, space: Space, key: &'a str) -> Pending<'a, Option<Record>> {
        let key = key.to_owned();
        self.run(&self.reader, move |sql| sql.get(space, &key))
    }

    fn scan(&self, scan: Scan) -> Pending<'_, Vec<Record>> {
        self.run(&self.reader, move |sql| sql.scan(&scan))
    }

    fn write(&self, write: Write) -> Pending<'_, bool> {
        self.run(&self.writer, move |sql| sql.write(&write))
    }

    fn claim(&self, queues: Vec<String>, limit: usize) -> Pending<'_, Vec<Record>> {
        self.run(&self.writer, move |sql| sql.claim(&queues, limit))
    }

    fn tally(&self, space: Space) -> Pending<'_, Vec<(String, u64)>> {
        self.survey(move |sql| sql.tally(space)).boxed()
    }

    fn sweep(&self) -> Pending<'_, bool> {
        Box::pin(async move {
            let rows = self.survey(|sql| sql.expired()).await?;
            self.run(&self.writer, move |sql| sql.sweep(&rows).map(|()| !rows.is_empty())).await
        })
    }

    fn messages(&self, cursor: Option<String>) -> Pending<'_, (String, Vec<Bytes>)> {
        let cursor = cursor.and_then(|cursor| cursor.parse().ok());
        self.run(&self.reader, move |sql| sql.messages(cursor))
    }

    // SQLite cannot wake another process.
    fn next_look(&self, has_peers: bool) -> BoxFuture<'_, ()> {
        tokio::time::sleep(Duration::from_millis(if has_peers { 10 } else { 100 })).boxed()
    }
}
