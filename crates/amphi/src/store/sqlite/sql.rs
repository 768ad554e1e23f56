//! The statements.

use std::collections::BTreeMap;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use crate::store::{
    Action, Due, Effect, Record, Row, Scan, Space, Write,
    backend::{MESSAGE_LIFE, SWEEP_BATCH, SWEEP_BYTES, range},
    millis, now,
};

/// A connection, for one server, at one moment.
pub(super) struct Sql<'a> {
    connection: &'a Connection,
    server: &'a str,
    now: i64,
}

impl<'a> Sql<'a> {
    pub(super) fn now(connection: &'a Connection, server: &'a str) -> Self {
        Self { connection, server, now: now() as i64 }
    }

    pub(super) fn get(&self, space: Space, key: &str) -> Result<Option<Record>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT key, value, version, claims, due FROM records
             WHERE server = ?1 AND space = ?2 AND key = ?3 AND expires > ?4",
        )?;
        let params = params![self.server, space as u8, key, self.now];
        statement.query_row(params, |row| self.record(row)).optional()
    }

    pub(super) fn scan(&self, scan: &Scan) -> Result<Vec<Record>> {
        let sql = match scan.owner {
            Some(_) => {
                "SELECT key, value, version, claims, due FROM records INDEXED BY records_owner
                 WHERE server = ?1 AND space = ?2 AND key >= ?3 AND key < ?4 AND expires > ?5
                 AND owner = ?6 ORDER BY key LIMIT ?7"
            }
            None => {
                "SELECT key, value, version, claims, due FROM records
                 WHERE server = ?1 AND space = ?2 AND key >= ?3 AND key < ?4 AND expires > ?5
                 AND ?6 IS NULL ORDER BY key LIMIT ?7"
            }
        };
        let ((first, end), limit) = (scan.range(), scan.limit as i64);
        self.records(
            sql,
            params![self.server, scan.space as u8, first, end, self.now, scan.owner, limit],
        )
    }

    pub(super) fn write(&self, write: &Write) -> Result<bool> {
        let (server, space, key, now) = (self.server, write.space as u8, &write.key, self.now);
        let holds = match &write.action {
            Action::Nothing => true,
            Action::Insert(row) => self.put(write.space, key, row, false)?,
            Action::Put(row) => self.put(write.space, key, row, true)?,
            Action::Update(version, row) => self.changes(
                "UPDATE records SET value = ?6, version = version + 1, claims = claims + ?7,
                     expires = coalesce(?4 + ?8, expires), due = iif(?9, due, ?4 + ?10),
                     queue = coalesce(?11, queue), label = coalesce(?12, label)
                 WHERE server = ?1 AND space = ?2 AND key = ?3 AND expires > ?4 AND version = ?5",
                params![
                    server, space, key, now, *version as i64, &*row.value, row.due.claims(),
                    row.life.map(|life| millis(life) as i64), row.due == Due::Keep, row.due.wait(),
                    row.queue, row.label,
                ],
            )?,
            Action::Touch(version, true) => self.changes(
                "UPDATE records SET due = ?4 + ?6
                 WHERE server = ?1 AND space = ?2 AND key = ?3 AND expires > ?4 AND version = ?5",
                params![server, space, key, now, *version as i64, Due::Claimed.wait()],
            )?,
            Action::Touch(version, false) => {
                let mut statement = self.connection.prepare_cached(
                    "SELECT 1 FROM records WHERE server = ?1 AND space = ?2 AND key = ?3
                     AND expires > ?4 AND version = ?5",
                )?;
                statement.exists(params![server, space, key, now, *version as i64])?
            }
            Action::Delete => self.changes(
                "DELETE FROM records WHERE server = ?1 AND space = ?2 AND key = ?3 AND expires > ?4",
                params![server, space, key, now],
            )?,
        };
        for effect in write.effects.iter().filter(|_| holds) {
            match effect {
                Effect::Note { key, value, life } => {
                    self.put(Space::Journal, key, &Row::new(value.clone()).life(*life), true)?
                }
                Effect::Forget(prefix) => {
                    let (first, end) = range(prefix);
                    self.changes(
                        "DELETE FROM records WHERE server = ?1 AND space = ?2 AND key >= ?3 AND key < ?4",
                        params![server, Space::Journal as u8, first, end],
                    )?
                }
                Effect::Publish(body) => self.changes(
                    "INSERT INTO messages (server, expires, body) VALUES (?1, ?2, ?3)",
                    params![server, now + millis(MESSAGE_LIFE) as i64, &**body],
                )?,
            };
        }
        Ok(holds)
    }

    pub(super) fn claim(&self, queues: &[String], limit: usize) -> Result<Vec<Record>> {
        let queues = serde_json::Value::from(queues).to_string();
        self.records(
            "UPDATE records SET due = ?2 + ?3, version = version + 1, claims = claims + 1
             WHERE rowid IN (
                 SELECT rowid FROM records INDEXED BY records_due
                 WHERE server = ?1 AND due <= ?2 AND queue IS NOT NULL AND expires > ?2
                 AND queue IN (SELECT value FROM json_each(?4)) ORDER BY due LIMIT ?5)
             RETURNING key, value, version, claims, due",
            params![self.server, self.now, Due::Claimed.wait(), queues, limit as i64],
        )
    }

    /// `GROUP BY` would sort every row, in a temporary file.
    pub(super) fn tally(&self, space: Space) -> Result<Vec<(String, u64)>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT label FROM records INDEXED BY records_expires
             WHERE server = ?1 AND space = ?2 AND expires > ?3 AND label IS NOT NULL
             AND space <> 4 AND (due IS NULL OR queue IS NULL)
             UNION ALL SELECT label FROM records INDEXED BY records_due
             WHERE server = ?1 AND space = ?2 AND expires > ?3 AND label IS NOT NULL
             AND due IS NOT NULL AND queue IS NOT NULL",
        )?;
        let mut rows = statement.query(params![self.server, space as u8, self.now])?;
        let mut counts = BTreeMap::new();
        while let Some(row) = rows.next()? {
            let label = row.get_ref(0)?.as_str()?;
            match counts.get_mut(label) {
                Some(count) => *count += 1,
                None => drop(counts.insert(label.to_owned(), 1)),
            }
        }
        Ok(counts.into_iter().collect())
    }

    /// The rows for one sweep. This may read every note and every queued record.
    pub(super) fn expired(&self) -> Result<Vec<i64>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT rowid, length(value) FROM records INDEXED BY records_expires
             WHERE space <> 4 AND (due IS NULL OR queue IS NULL) AND expires <= ?1
             UNION ALL SELECT rowid, length(value) FROM records INDEXED BY records_due
             WHERE due IS NOT NULL AND queue IS NOT NULL AND expires <= ?1
             UNION ALL SELECT rowid, length(value) FROM records WHERE space = 4 AND expires <= ?1",
        )?;
        let (mut rows, mut found, mut bytes) = (statement.query([self.now])?, Vec::new(), 0);
        while found.len() < SWEEP_BATCH
            && bytes < SWEEP_BYTES
            && let Some(row) = rows.next()?
        {
            found.push(row.get(0)?);
            bytes += row.get::<_, i64>(1)?;
        }
        Ok(found)
    }

    /// Removes old messages, and those of `rows` that have not been written again.
    pub(super) fn sweep(&self, rows: &[i64]) -> Result<()> {
        self.changes("DELETE FROM messages WHERE expires <= ?1", [self.now])?;
        for row in rows {
            self.changes(
                "DELETE FROM records WHERE rowid = ?1 AND expires <= ?2",
                [*row, self.now],
            )?;
        }
        Ok(())
    }

    /// Writers take turns, so a message never appears behind one that has been read.
    pub(super) fn messages(&self, cursor: Option<i64>) -> Result<(String, Vec<Bytes>)> {
        let Some(mut cursor) = cursor else {
            let sql = "SELECT coalesce(max(seq), 0) FROM messages";
            let last: i64 = self.connection.query_row(sql, [], |row| row.get(0))?;
            return Ok((last.to_string(), Vec::new()));
        };
        let mut statement = self.connection.prepare_cached(
            "SELECT seq, iif(server = ?1, body, NULL) FROM messages WHERE seq > ?2
             ORDER BY seq LIMIT 1000",
        )?;
        let (mut rows, mut bodies) = (statement.query(params![self.server, cursor])?, Vec::new());
        while let Some(row) = rows.next()? {
            cursor = row.get(0)?;
            bodies.extend(row.get::<_, Option<Vec<u8>>>(1)?.map(Bytes::from));
        }
        Ok((cursor.to_string(), bodies))
    }

    fn put(&self, space: Space, key: &str, row: &Row, replace: bool) -> Result<bool> {
        let expires = row.life.map_or(i64::MAX, |life| self.now + millis(life) as i64);
        self.changes(
            "INSERT INTO records VALUES (?1, ?2, ?3, 1, ?5, ?6, ?4 + ?7, ?8, ?9, ?10, ?11)
             ON CONFLICT DO UPDATE SET version = 1, claims = ?5, expires = ?6, due = ?4 + ?7,
                 queue = ?8, owner = ?9, label = ?10, value = ?11
             WHERE ?12 OR expires <= ?4",
            params![
                self.server,
                space as u8,
                key,
                self.now,
                row.due.claims(),
                expires,
                row.due.wait(),
                row.queue,
                row.owner,
                row.label,
                &*row.value,
                replace,
            ],
        )
    }

    fn changes(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)? > 0)
    }

    fn records(&self, sql: &str, params: impl Params) -> Result<Vec<Record>> {
        self.connection.prepare_cached(sql)?.query_map(params, |row| self.record(row))?.collect()
    }

    fn record(&self, row: &rusqlite::Row<'_>) -> Result<Record> {
        Ok(Record {
            key: row.get(0)?,
            value: row.get::<_, Vec<u8>>(1)?.into(),
            version: row.get::<_, i64>(2)? as u64,
            claims: row.get::<_, i64>(3)? as u64,
            due_in: row.get::<_, Option<i64>>(4)?.map(|due| due - self.now),
        })
    }
}
