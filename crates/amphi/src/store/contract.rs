//! What every kind of store must do, tested once for all three.

use std::time::Duration;

use bytes::Bytes;

use super::{Action, Due, Effect, Lease, Location, Row, Scan, Space, Store, Write, fresh_key};

const MINUTE: Duration = Duration::from_secs(60);

fn row(value: &'static [u8]) -> Row {
    Row::new(Bytes::from_static(value)).life(MINUTE)
}

fn note(key: &str) -> Effect {
    Effect::Note { key: key.into(), value: Bytes::from_static(b"\0note"), life: MINUTE }
}

async fn write(store: &Store, key: &str, action: Action, effects: &[Effect]) -> bool {
    store.write(Write::new(Space::Task, key, action).and(effects.to_vec())).await.unwrap()
}

async fn keys(store: &Store, scan: Scan) -> Vec<String> {
    store.scan(scan).await.unwrap().into_iter().map(|record| record.key).collect()
}

async fn contract(location: Location) {
    let server = fresh_key();
    let store = Store::open(&location, &server, None).await.unwrap();
    let notes = || keys(&store, Scan::new(Space::Journal, "", 10));

    // A write and its effects happen together, and only if the condition holds.
    assert!(write(&store, "a", Action::Insert(row(b"one\0")), &[note("a/1")]).await);
    assert!(!write(&store, "a", Action::Insert(row(b"two")), &[note("a/2")]).await);
    assert!(!write(&store, "a", Action::Update(7, row(b"two")), &[note("a/3")]).await);
    assert!(!write(&store, "a", Action::Touch(7, false), &[Effect::Forget("a/".into())]).await);
    assert!(write(&store, "a", Action::Touch(1, false), &[note("a/4"), note("ab/1")]).await);
    assert_eq!(notes().await, ["a/1", "a/4", "ab/1"]);
    assert!(
        write(&store, "a", Action::Update(1, row(b"two")), &[Effect::Forget("a/".into())]).await
    );
    assert_eq!(notes().await, ["ab/1"]);
    let record = store.get(Space::Task, "a").await.unwrap().unwrap();
    assert_eq!((&*record.value, record.version, record.due_in), (&b"two"[..], 2, None));
    assert!(store.get(Space::Handle, "a").await.unwrap().is_none());
    assert!(write(&store, "a", Action::Delete, &[]).await);
    assert!(!write(&store, "a", Action::Delete, &[]).await);

    // Of many racing writers, one wins.
    let racers = (0..16).map(|_| write(&store, "race", Action::Insert(row(b"x")), &[]));
    assert_eq!(futures_util::future::join_all(racers).await.iter().filter(|won| **won).count(), 1);

    // An expired record is gone, and its key is free.
    assert!(
        write(&store, "b", Action::Insert(row(b"x").life(Duration::from_millis(30))), &[]).await
    );
    tokio::time::sleep(Duration::from_millis(60)).await;
    assert!(store.get(Space::Task, "b").await.unwrap().is_none());
    assert!(!write(&store, "b", Action::Update(1, row(b"y")), &[]).await);
    assert!(write(&store, "b", Action::Insert(row(b"y")), &[]).await);
    while store.0.backend.sweep().await.unwrap() {}
    assert!(store.get(Space::Task, "b").await.unwrap().is_some());

    // Scans go by key, and can keep to one owner.
    for (key, owner) in [("o/2", "ann"), ("o/1", "ann"), ("o/3", "bob"), ("o/4", "ann")] {
        let (queue, due) = ((key == "o/1").then(|| "owned".into()), Due::In(MINUTE));
        let owned = Row { owner: Some(owner.into()), label: Some(owner), queue, due, ..row(b"x") };
        assert!(write(&store, key, Action::Put(owned), &[]).await);
    }
    let scan = Scan { owner: Some("ann".into()), ..Scan::new(Space::Task, "", 2) };
    assert_eq!(keys(&store, scan.clone()).await, ["o/1", "o/2"]);
    assert_eq!(keys(&store, Scan { after: Some("o/2".into()), ..scan }).await, ["o/4"]);
    let mut tally = store.tally(Space::Task).await.unwrap();
    tally.retain(|(label, _)| !label.is_empty());
    assert_eq!(tally, [("ann".into(), 3), ("bob".into(), 1)]);

    // A claim takes only what is due in the named queues, and shuts out the holder before it.
    for (key, queue, wait) in
        [("due", "q", Duration::ZERO), ("later", "q", MINUTE), ("other", "r", Duration::ZERO)]
    {
        let queued = Row { queue: Some(queue.into()), ..row(b"x").due(Due::In(wait)) };
        assert!(write(&store, key, Action::Insert(queued), &[]).await);
    }
    let claim = || store.claim(vec!["q".into()], 10);
    let [first] = &claim().await.unwrap()[..] else { panic!("one record is due") };
    assert_eq!((&*first.key, first.claims), ("due", 1));
    assert!(claim().await.unwrap().is_empty());
    let lease = Lease::hold(&store, Space::Task, first.clone(), |_| {});
    assert!(write(&store, "due", Action::Update(first.version, row(b"changed")), &[]).await);
    lease.record(vec![note("due/1")]).await.unwrap();
    let lapse = row(b"x").due(Due::In(Duration::ZERO));
    assert!(write(&store, "due", Action::Update(first.version + 1, lapse), &[]).await);
    assert!(claim().await.unwrap().is_empty());
    lease.record(Vec::new()).await.unwrap();
    let taken = Action::Update(first.version + 3, row(b"x").due(Due::Claimed));
    assert!(write(&store, "due", taken, &[]).await);
    assert!(lease.record(vec![note("due/2")]).await.is_err());
    assert_eq!(notes().await, ["ab/1", "due/1"]);

    if !location.is_shared() {
        return;
    }
    // Another replica sees the same records and each message once. Another server sees neither.
    let replica = Store::open(&location, &server, None).await.unwrap();
    let stranger = Store::open(&location, &fresh_key(), None).await.unwrap();
    assert_eq!(replica.id(), store.id());
    assert!(replica.get(Space::Task, "b").await.unwrap().is_some());
    assert!(stranger.get(Space::Task, "b").await.unwrap().is_none());
    let (start, _) = replica.0.backend.messages(None).await.unwrap();
    let said = [Bytes::from_static(b"first"), Bytes::from(vec![0; 20_000])];
    assert!(write(&store, "", Action::Nothing, &said.clone().map(Effect::Publish)).await);
    let (next, heard) = replica.0.backend.messages(Some(start.clone())).await.unwrap();
    assert_eq!(heard, said);
    assert!(replica.0.backend.messages(Some(next)).await.unwrap().1.is_empty());
    assert!(stranger.0.backend.messages(Some(start)).await.unwrap().1.is_empty());
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    contract(Location::Memory).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(Location::Sqlite(folder.path().join("store.sqlite"))).await;
}

/// A store with, for each of `rows`, so many records of that size and time of expiry.
#[cfg(feature = "sqlite")]
async fn filled(
    rows: &[(Space, u32, u32, i64)],
) -> (Store, rusqlite::Connection, impl Drop + use<>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.sqlite");
    let store = Store::open(&Location::Sqlite(path.clone()), "s", None).await.unwrap();
    let file = rusqlite::Connection::open(path).unwrap();
    let fill = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?2)
        INSERT INTO records SELECT 's', ?1, printf('%d-%d-%06d', ?3, ?4, i), 1, 0, ?4,
            NULL, 'q', NULL, 'done', zeroblob(?3) FROM n";
    for (space, count, size, expires) in rows {
        file.execute(fill, (*space as u8, count, size, expires)).unwrap();
    }
    (store, file, folder)
}

/// The shortest of several runs, which other work on the machine does not lengthen.
#[cfg(feature = "sqlite")]
async fn best_time<T>(work: impl AsyncFn() -> crate::Result<T>) -> Duration {
    let mut best = Duration::MAX;
    for _ in 0..30 {
        let began = std::time::Instant::now();
        work().await.unwrap();
        best = best.min(began.elapsed());
    }
    best
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_is_not_slowed_by_what_else_it_holds() {
    let (empty, _, _folder) = filled(&[]).await;
    let many_and_large =
        [(Space::Task, 50_000, 1, i64::MAX), (Space::Handle, 4, 8 << 20, i64::MAX)];
    let (full, _, _folder) = filled(&many_and_large).await;
    let mut times = Vec::new();
    for store in [&empty, &full] {
        let get = best_time(async || store.get(Space::Handle, "9").await).await;
        times.push((get, best_time(async || store.claim(vec!["q".into()], 10).await).await));
    }
    let near = |empty, full| full < 3 * empty + Duration::from_micros(300);
    assert!(near(times[0].0, times[1].0) && near(times[0].1, times[1].1), "{times:?}");

    // A count does not hold up the reads that come after it.
    let reads = std::cell::Cell::new(0);
    let read = async {
        while full.get(Space::Task, "").await.is_ok() {
            reads.set(reads.get() + 1);
        }
    };
    tokio::select! {
        biased;
        tally = full.tally(Space::Task) => assert_eq!(tally.unwrap(), [("done".into(), 50_000)]),
        () = read => panic!("a read failed"),
    }
    assert!(reads.get() > 0);
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_sweeps_all_that_has_expired_a_little_at_a_time() {
    let (store, file, _folder) = filled(&[
        (Space::Handle, 3, 16 << 20, 1),
        (Space::Task, 2500, 1, 2),
        (Space::Journal, 2500, 1, 2),
        (Space::Journal, 7, 1, i64::MAX),
    ])
    .await;
    file.execute("UPDATE records SET due = 0 WHERE space = 5 AND key LIKE '%0'", []).unwrap();
    let left = || -> i64 {
        file.query_row("SELECT count(*) FROM records WHERE space > 0", [], |it| it.get(0)).unwrap()
    };
    let mut counts = Vec::new();
    while store.0.backend.sweep().await.unwrap() {
        counts.push(left());
    }
    assert_eq!(counts, [5008, 3008, 1008, 7]);
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn postgres_keeps_the_contract() {
    contract(std::env::var("AMPHI_TEST_POSTGRES").unwrap().parse().unwrap()).await;
}
