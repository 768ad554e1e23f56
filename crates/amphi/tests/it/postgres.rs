//! PostgreSQL when it is slow, lost, replaced or set up in its own way.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use amphi::{Context, Flow, Handle, Result, Server, State, json};
use futures_util::future::join_all;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_postgres::{Client, NoTls};

use crate::support::*;

#[amphi::tool(task)]
async fn pay(mut flow: Flow, State(effects): State<Effects>, to: String) -> Result<()> {
    flow.step("pay", |_| effects.record(&to)).await
}

#[amphi::tool]
async fn open(cx: Context) -> Result<Handle<Vec<String>>> {
    Handle::new(&cx, &Vec::new()).await
}

#[amphi::tool]
async fn push(cx: Context, list: Handle<Vec<String>>, item: String) -> Result<String> {
    Ok(list.update(&cx, |items| items.push(item.clone())).await?.join(" "))
}

fn payment(to: &str) -> Value {
    call(1, "pay", json!({"to": to}))
}

/// A schema of its own in the database that `AMPHI_TEST_POSTGRES` names, reached without TLS.
struct Database {
    user: String,
    host: String,
    name: String,
    schema: String,
    admin: Client,
    effects: Effects,
}

impl Database {
    async fn new() -> Self {
        let url = std::env::var("AMPHI_TEST_POSTGRES").unwrap();
        let url = url.split('?').next().unwrap();
        let (user, rest) = url.split_once('@').unwrap();
        let (host, name) = rest.split_once('/').unwrap();
        let (admin, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let schema = format!("test_{:x}", rand::random::<u64>());
        let create = format!("CREATE SCHEMA {schema}; SET search_path = {schema}");
        admin.batch_execute(&create).await.unwrap();
        let [user, host, name] = [user, host, name].map(String::from);
        Self { user, host, name, schema, admin, effects: Effects::default() }
    }

    /// `settings` stand in for the defaults of a database or a role.
    fn server(&self, hosts: &str, settings: &str) -> Server {
        let Self { user, name, schema, .. } = self;
        let url = format!(
            "{user}@{hosts}/{name}?sslmode=disable&connect_timeout=1&application_name={schema}\
             &options=-csearch_path={schema}%20{settings}"
        );
        server(&self.effects).tool(pay).tool(open).tool(push).store(&url)
    }

    async fn run(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    async fn count(&self, rows: &str) -> i64 {
        self.run("SELECT pg_stat_clear_snapshot()").await;
        self.admin.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
    }

    /// How many of the server's connections meet `condition`.
    async fn connections(&self, condition: &str) -> i64 {
        let schema = &self.schema;
        self.count(&format!("pg_stat_activity WHERE application_name = '{schema}' AND {condition}"))
            .await
    }

    /// Runs `body` as each new task or handle is committed.
    async fn at_commit(&self, body: &str) {
        self.run(&format!(
            "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql
                 AS $$ BEGIN {body}; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER hook AFTER INSERT ON amphi_records INITIALLY DEFERRED
                 FOR EACH ROW WHEN (new.space IN (5, 6)) EXECUTE FUNCTION hook()"
        ))
        .await;
    }
}

/// A way to the database that loses the answer to the first statement that holds `lost`.
struct Relay {
    address: SocketAddr,
    /// Whether it refuses connections from then on, until `is_down` is cleared.
    stays_down: AtomicBool,
    is_down: AtomicBool,
    has_lost: AtomicBool,
}

impl Relay {
    async fn to(database: &Database) -> Arc<Self> {
        let (listener, host) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), database.host.clone());
        let (address, (stays_down, is_down, has_lost)) =
            (listener.local_addr().unwrap(), Default::default());
        let relay = Arc::new(Self { address, stays_down, is_down, has_lost });
        let shared = relay.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(near, TcpStream::connect(&host).await.unwrap()));
            }
        });
        relay
    }

    async fn carry(self: Arc<Self>, mut near: TcpStream, mut far: TcpStream) -> Option<()> {
        let (mut asked, mut answered, mut loses) = (vec![0; 65536], vec![0; 65536], false);
        loop {
            let is_open = |length: &usize| *length > 0 && !self.is_down.load(SeqCst);
            tokio::select! {
                length = near.read(&mut asked) => {
                    let asked = &asked[..length.ok().filter(is_open)?];
                    loses |= asked.windows(4).any(|it| it == b"lost") && !self.has_lost.swap(true, SeqCst);
                    far.write_all(asked).await.ok()?;
                }
                length = far.read(&mut answered) => {
                    let answered = &answered[..length.ok().filter(is_open)?];
                    if loses {
                        self.is_down.store(self.stays_down.load(SeqCst), SeqCst);
                        return None;
                    }
                    near.write_all(answered).await.ok()?;
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_task_that_is_refused_for_now_never_runs() {
    let database = Database::new().await;
    let raw = listen(database.server(&database.host, "")).await;
    // Only a statement that has been prepared gets as far as to wait with its values.
    for warm in join_all((0..20).map(async |_| raw.result(&payment("warm")).await)).await {
        raw.task_once(&warm["taskId"], "completed").await;
    }
    database.run("BEGIN; LOCK amphi_records IN SHARE MODE").await;
    let refused = (0..4).map(async |_| raw.modern(&payment("refused")).await.last().await);
    for reply in join_all(refused).await {
        assert_eq!(reply["error"]["data"]["retryable"], true, "{reply}");
    }
    assert_eq!(database.connections("state = 'active' AND query LIKE '%noted AS%'").await, 0);
    database.run("COMMIT").await;
    raw.task_once(&raw.result(&payment("again")).await["taskId"], "completed").await;
    assert_eq!(database.count("amphi_records WHERE space = 5").await, 21);
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_task_whose_commit_goes_unheard_is_given_to_its_caller_and_runs_once() {
    let database = Database::new().await;
    let relay = Relay::to(&database).await;
    let raw = listen(database.server(&relay.address.to_string(), "")).await;
    raw.task_once(&raw.result(&payment("lost")).await["taskId"], "completed").await;
    assert!(relay.has_lost.load(SeqCst));
    assert_eq!(database.effects.take(), ["lost"]);
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_task_that_may_exist_is_named_and_invites_no_retry() {
    // A task that is kept only briefly could have come and gone, so it is not sent again.
    for (stays_down, keep) in [(true, 3600), (false, 5)] {
        let database = Database::new().await;
        let relay = Relay::to(&database).await;
        let server = database.server(&relay.address.to_string(), "");
        let raw = listen(server.limits(|it| it.task_ttl = Duration::from_secs(keep))).await;
        relay.stays_down.store(stays_down, SeqCst);
        let error = raw.modern(&payment("lost")).await.last().await["error"].take();
        assert!(error["message"].as_str().unwrap().contains("may or may not run"), "{error}");
        assert_eq!(error["data"]["retryable"], Value::Null);
        relay.is_down.store(false, SeqCst);
        raw.task_once(&error["data"]["taskId"], "completed").await;
        assert_eq!(database.effects.take(), ["lost"]);
    }
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_change_to_a_handle_whose_commit_goes_unheard_is_made_once() {
    for (stays_down, said) in [(false, "lost"), (true, "may or may not be made")] {
        let database = Database::new().await;
        let relay = Relay::to(&database).await;
        let raw = listen(database.server(&relay.address.to_string(), "")).await;
        relay.stays_down.store(stays_down, SeqCst);
        let list = raw.modern(&call(1, "open", json!({}))).await.said().await;
        let add = async |item| {
            raw.modern(&call(1, "push", json!({"list": list, "item": item}))).await.said().await
        };
        assert!(add("lost").await.as_str().unwrap().ends_with(said));
        assert!(relay.has_lost.load(SeqCst));
        relay.is_down.store(false, SeqCst);
        assert_eq!(add("next").await, "lost next");
    }
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_commit_that_hangs_is_cancelled() {
    let database = Database::new().await;
    let raw = listen(database.server(&database.host, "")).await;
    // The database's own timeout does not cover a commit.
    database.at_commit("PERFORM pg_sleep(60)").await;
    assert!(raw.modern(&payment("stuck")).await.why().await.contains("may or may not run"));
    let ended = async || (database.connections("wait_event = 'PgSleep'").await == 0).then_some(());
    eventually("the commits to end", ended).await;
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn a_silent_host_is_passed_over_once() {
    let (database, silent) =
        (Database::new().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let hosts = format!("{},{}", silent.local_addr().unwrap(), database.host);
    let began = Instant::now();
    let raw = listen(database.server(&hosts, "")).await;
    assert!(began.elapsed() < Duration::from_secs(4));
    join_all((0..20).map(async |_| raw.result(&payment("a")).await)).await;
    let listens = async || (database.connections("query LIKE 'LISTEN%'").await == 1).then_some(());
    eventually("LISTEN", listens).await;
    silent.accept().await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), silent.accept()).await.is_err());
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn connections_to_a_primary_that_turns_read_only_are_left() {
    let database = Database::new().await;
    let raw = listen(database.server(&database.host, "")).await;
    let opening = call(1, "open", json!({}));
    join_all((0..20).map(|_| raw.result(&opening))).await;
    // The connections that are open now stand for those to the old primary.
    database.run("CREATE TABLE demoted AS SELECT pid FROM pg_stat_activity").await;
    let demoted = "pg_backend_pid() IN (SELECT pid FROM demoted)";
    database.at_commit(&format!("IF {demoted} THEN RAISE read_only_sql_transaction; END IF")).await;
    let mut refusals = 0;
    for _ in 0..20 {
        refusals += usize::from(raw.modern(&opening).await.last().await["error"].is_object());
    }
    // One may have been busy when the idle ones were closed.
    assert!((1..=3).contains(&refusals), "{refusals}");
}

#[tokio::test]
#[ignore = "needs a database in AMPHI_TEST_POSTGRES"]
async fn the_defaults_of_the_database_do_not_matter() {
    let database = Database::new().await;
    let settings = "-cdefault_transaction_isolation=serializable%20-csynchronous_commit=off";
    // Each replica has begun its transaction before the first makes the tables.
    database.run("SELECT pg_advisory_lock(x'616d706869'::bigint)").await;
    let release = async {
        let all =
            async || (database.connections("wait_event = 'advisory'").await == 3).then_some(());
        eventually("the replicas", all).await;
        database.run("SELECT pg_advisory_unlock_all()").await;
    };
    let starts = (0..3).map(|_| listen(database.server(&database.host, settings)));
    let (replicas, ()) = tokio::join!(join_all(starts), release);
    database.at_commit("ASSERT current_setting('synchronous_commit') = 'on'").await;
    let list = replicas[0].modern(&call(1, "open", json!({}))).await.said().await;
    let add = call(1, "push", json!({"list": list, "item": "x"}));
    let lists = replicas.iter().cycle().take(12).map(async |it| it.modern(&add).await.said().await);
    let longest = join_all(lists).await.iter().map(|it| it.as_str().unwrap().len()).max();
    assert_eq!(longest, Some(["x"; 12].join(" ").len()));
}
