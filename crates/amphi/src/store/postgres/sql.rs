//! The tables and the statements. Times are milliseconds by the database's clock.

/// The version of the tables. Changes only add, so it moves only when an older build must stay out.
pub(super) const FORMAT: i32 = 2;

pub(super) const CHANNEL: &str = "amphi";

/// What the statements rely on, whatever the defaults of the database or the role. These are not
/// start-up options, which poolers refuse.
pub(super) const SESSION: &str = "
    SET statement_timeout = '4s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(super) const TABLES: &str = r#"
    CREATE TABLE amphi_format (format integer NOT NULL);
    INSERT INTO amphi_format VALUES (2);
    CREATE FUNCTION amphi_now() RETURNS bigint LANGUAGE sql STABLE
        AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint';
    CREATE TABLE amphi_records (
        server text COLLATE "C" NOT NULL, space smallint NOT NULL, key text COLLATE "C" NOT NULL,
        version bigint NOT NULL, claims bigint NOT NULL, expires bigint NOT NULL,
        due bigint, queue text, owner text COLLATE "C", label text, value bytea NOT NULL,
        PRIMARY KEY (server, space, key)
    );
    CREATE INDEX amphi_records_expires ON amphi_records (expires);
    CREATE INDEX amphi_records_label ON amphi_records (server, space, label, expires)
        WHERE label IS NOT NULL;
    CREATE INDEX amphi_records_due ON amphi_records (server, due)
        WHERE due IS NOT NULL AND queue IS NOT NULL;
    CREATE INDEX amphi_records_owner ON amphi_records (server, space, owner, key)
        WHERE owner IS NOT NULL;
    CREATE TABLE amphi_messages (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, server text NOT NULL,
        xid xid8 NOT NULL DEFAULT pg_current_xact_id(), expires bigint NOT NULL, body bytea NOT NULL
    );
    CREATE INDEX amphi_messages_xid ON amphi_messages (server, xid);"#;

// `expires + 0` keeps the planner off the index of expiry times, which nearly every row passes.
pub(super) const GET: &str = "
    SELECT key, value, version, claims, due - amphi_now() FROM amphi_records
    WHERE server = $1 AND space = $2 AND key = $3 AND expires + 0 > amphi_now()";

pub(super) const SCAN: &str = "
    SELECT key, value, version, claims, due - amphi_now() FROM amphi_records
    WHERE server = $1 AND space = $2 AND key >= $3 AND key < $4 AND expires + 0 > amphi_now()
    AND $5::text IS NULL ORDER BY key LIMIT $6";

pub(super) const SCAN_OWNED: &str = "
    SELECT key, value, version, claims, due - amphi_now() FROM amphi_records
    WHERE server = $1 AND space = $2 AND key >= $3 AND key < $4 AND expires + 0 > amphi_now()
    AND owner = $5 ORDER BY key LIMIT $6";

pub(super) const CLAIM: &str = "
    WITH taken AS MATERIALIZED (
        SELECT server, space, key FROM amphi_records
        WHERE server = $1 AND due <= amphi_now() AND queue = ANY($2) AND queue IS NOT NULL
        AND expires + 0 > amphi_now() ORDER BY due LIMIT $3 FOR UPDATE SKIP LOCKED)
    UPDATE amphi_records r SET due = amphi_now() + $4, version = version + 1, claims = claims + 1
    FROM taken WHERE (r.server, r.space, r.key) = (taken.server, taken.space, taken.key)
    RETURNING r.key, value, version, claims, due - amphi_now()";

pub(super) const TALLY: &str = "
    SELECT label, count(*) FROM amphi_records
    WHERE server = $1 AND space = $2 AND label IS NOT NULL AND expires + 0 > amphi_now()
    GROUP BY 1 ORDER BY 1";

// A sweep takes up to `$1` rows and about `$2` bytes: one that ran out of time would never get on.
pub(super) const SWEEP_RECORDS: &str = "
    WITH old AS (
        SELECT server, space, key, octet_length(value) AS size FROM amphi_records
        WHERE expires <= amphi_now() ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED)
    DELETE FROM amphi_records WHERE (server, space, key) IN (
        SELECT server, space, key
        FROM (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM old) summed
        WHERE before < $2)
    RETURNING 1";

pub(super) const SWEEP_MESSAGES: &str = "
    WITH old AS (
        SELECT seq, octet_length(body) AS size FROM amphi_messages
        WHERE expires <= amphi_now() LIMIT $1 FOR UPDATE SKIP LOCKED)
    DELETE FROM amphi_messages WHERE seq IN (
        SELECT seq
        FROM (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM old) summed
        WHERE before < $2)
    RETURNING 1";

/// Sequence numbers commit out of order, so the cursor is a snapshot: a message is new if the
/// last snapshot could not see it.
pub(super) const MESSAGES: &str = "
    SELECT pg_current_snapshot()::text, array(
        SELECT body FROM amphi_messages
        WHERE server = $1 AND xid >= pg_snapshot_xmin($2::text::pg_snapshot)
        AND NOT pg_visible_in_snapshot(xid, $2::text::pg_snapshot) ORDER BY seq)";

// Each guard of a write gives one row if its condition holds.
pub(super) const NOTHING: &str = "SELECT 1";

/// `$4` is 1 to replace a live record.
pub(super) const PUT: &str = "
    INSERT INTO amphi_records AS r VALUES ($1, $2, $3, 1, $6,
        coalesce(amphi_now() + $7, 9000000000000000000), amphi_now() + $9, $10, $11, $12, $5)
    ON CONFLICT (server, space, key) DO UPDATE SET version = 1, claims = excluded.claims,
        expires = excluded.expires, due = excluded.due, queue = excluded.queue,
        owner = excluded.owner, label = excluded.label, value = excluded.value
    WHERE $4 = 1 OR r.expires <= amphi_now() RETURNING 1";

pub(super) const UPDATE: &str = "
    UPDATE amphi_records SET value = $5, version = version + 1, claims = claims + $6,
        expires = coalesce(amphi_now() + $7, expires), queue = coalesce($10, queue),
        due = CASE WHEN $8 THEN due ELSE amphi_now() + $9 END, label = coalesce($12, label)
    WHERE server = $1 AND space = $2 AND key = $3 AND expires + 0 > amphi_now() AND version = $4
    RETURNING 1";

pub(super) const RENEW: &str = "
    UPDATE amphi_records SET due = amphi_now() + $9
    WHERE server = $1 AND space = $2 AND key = $3 AND expires + 0 > amphi_now() AND version = $4
    RETURNING 1";

pub(super) const CHECK: &str = "
    SELECT 1 FROM amphi_records
    WHERE server = $1 AND space = $2 AND key = $3 AND expires + 0 > amphi_now() AND version = $4
    FOR UPDATE";

pub(super) const DELETE: &str = "
    DELETE FROM amphi_records
    WHERE server = $1 AND space = $2 AND key = $3 AND expires + 0 > amphi_now() RETURNING 1";

/// A write with `guard` and the effects that `parts` names: notes, forgetting, messages.
pub(super) fn write(guard: &str, parts: [bool; 3]) -> String {
    // Every statement takes the same values, so one that it does not use still needs a type.
    const TYPES: &str = "SELECT $1::text, $2::smallint, $3::text, $4::bigint, $5::bytea, $6::bigint,
        $7::bigint, $8::bool, $9::bigint, $10::text, $11::text, $12::text, $13::text[], $14::bytea[],
        $15::bigint[], $16::text, $17::text, $18::bytea[], $19::bigint";
    const EFFECTS: [&str; 3] = [
        ", noted AS (INSERT INTO amphi_records (server, space, key, version, claims, expires, value)
            SELECT $1, 4, key, 1, 0, amphi_now() + life, value
            FROM guard, unnest($13, $14, $15) AS note (key, value, life)
            ON CONFLICT (server, space, key)
            DO UPDATE SET expires = excluded.expires, value = excluded.value)",
        ", forgotten AS (DELETE FROM amphi_records WHERE server = $1 AND space = 4
            AND key >= $16 AND key < $17 AND EXISTS (SELECT FROM guard))",
        ", sent AS (INSERT INTO amphi_messages (server, expires, body)
            SELECT $1, amphi_now() + $19, body FROM guard, unnest($18) AS body)",
    ];
    let effects: String = EFFECTS.into_iter().zip(parts).filter(|it| it.1).map(|it| it.0).collect();
    let wake = if parts[2] { format!("pg_notify('{CHANNEL}', '')") } else { String::new() };
    format!("WITH types AS ({TYPES}), guard AS ({guard}){effects} SELECT {wake} FROM guard")
}

const _: () = assert!(crate::store::Space::Journal as u8 == 4);
