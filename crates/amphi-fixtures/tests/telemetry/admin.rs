use amphi::Server;
use serde_json::json;

use crate::{probe::*, process::Site, raw::*};

#[tokio::test]
async fn it_listens_on_loopback_and_checks_the_host() {
    let site = Site::new();
    let Probe { admin, child: _child, raw, .. } = Probe::start(&site).await;
    assert!(admin.0.url.starts_with("http://127.0.0.1:"));
    let kinds = [
        ("/", "text/html"),
        ("/stats", "application/json"),
        ("/metrics", "text/plain; version=0.0.4"),
        ("/healthz", "text/plain"),
        ("/readyz", "text/plain"),
    ];
    for (path, kind) in kinds {
        let reply = admin.at(path).with("host", "localhost:9").get().await;
        assert!(reply.status == 200 && reply.header("content-type").starts_with(kind), "{path}");
        assert_eq!(admin.at(path).with("host", "rebound.example").get().await.status, 403);
        assert_eq!(raw.at(&raw.url.replace("/mcp", path)).get().await.status, 404);
    }
    assert!(admin.text("/").await.contains("There are no counts to tell by"));
    assert_eq!(admin.at("/mcp").get().await.status, 404);
    let posted = admin.at("/").send("POST", "").await;
    assert_eq!((posted.status, &*posted.header("allow")), (405, "GET, HEAD"));
}

#[tokio::test]
async fn on_sigterm_readiness_fails_while_calls_finish() {
    let site = Site::new();
    let probe = Probe::start(&site).await;
    let (raw, admin) = (probe.raw.clone(), Admin(probe.admin.0.clone()));
    let slow = call(1, "sleep", json!({"ms": 2500}));
    let slow = tokio::spawn(async move { raw.modern(&slow).await.said().await });
    admin.wait_for_metric("amphi_calls_in_flight 1").await;
    admin.text("/readyz").await;
    let stopped = tokio::spawn(probe.stop());
    eventually("503", async || (admin.at("/readyz").get().await.status == 503).then_some(())).await;
    admin.text("/healthz").await;
    assert_eq!(slow.await.unwrap(), "slept 2500");
    stopped.await.unwrap();
}

#[tokio::test]
async fn metrics_count_requests_streams_and_tasks() {
    let site = Site::new();
    let probe = Probe::start(&site).await;
    let (raw, session) = (&probe.raw, probe.raw.session("2025-06-18").await);
    session.post(&add()).await.result().await;
    for _ in 0..2 {
        raw.result(&call(1, "sleep", json!({"ms": 11}))).await;
    }
    let job = call(1, "job", json!({"name": "j", "steps": 1, "step_ms": 0}));
    raw.task_once(&raw.result(&job).await["taskId"], "completed").await;
    let interests = json!({"notifications": {"toolsListChanged": true}});
    let listening = raw.modern(&request(1, "subscriptions/listen", interests)).await;
    let _stream = session.get().await;

    let sleep = r#"revision="2026-07-28",method="tools/call",name="sleep",outcome="ok""#;
    let expected = [
        r#"amphi_requests_total{revision="2025-06-18",method="tools/call",name="add",outcome="ok"} 1"#,
        &format!("amphi_requests_total{{{sleep}}} 2"),
        &format!("amphi_request_duration_seconds_bucket{{{sleep},le=\"0.01\"}} 0"),
        &format!("amphi_request_duration_seconds_bucket{{{sleep},le=\"+Inf\"}} 2"),
        &format!("amphi_request_duration_seconds_count{{{sleep}}} 2"),
        "amphi_calls_in_flight 0",
        "amphi_streams 2",
        r#"amphi_tasks{status="completed"} 1"#,
    ];
    // A view moves the newest counts on, and must leave the metrics as they are.
    probe.admin.stats().await;
    let metrics = probe.admin.text("/metrics").await;
    for line in expected {
        assert!(metrics.lines().any(|it| it == line), "{line} in {metrics}");
    }
    drop(listening);
    probe.admin.wait_for_metric("amphi_streams 1").await;
}

#[tokio::test]
async fn scrapes_share_a_count_of_tasks_that_took_long() {
    let site = Site::sqlite();
    let probe = Probe::start(&site).await;
    let file = rusqlite::Connection::open(site.path().join("store.sqlite")).unwrap();
    let fill = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300000)
        INSERT INTO records
        SELECT 'probe-server', 5, i, 1, 0, 1 << 60, NULL, NULL, NULL, 'failed', x'' FROM n";
    file.execute_batch(fill).unwrap();
    let counted = r#"amphi_tasks{status="failed"} 300000"#;
    probe.admin.wait_for_metric(counted).await;
    file.execute_batch(
        "DELETE FROM records WHERE space = 5 AND server = 'probe-server' AND key = '1'",
    )
    .unwrap();
    assert!(probe.admin.text("/metrics").await.contains(counted));
    probe.admin.wait_for_metric(r#"amphi_tasks{status="failed"} 299999"#).await;
}

#[tokio::test]
async fn a_caller_cannot_grow_the_label_sets() {
    let site = Site::new();
    let probe = Probe::start(&site).await;
    let mut series = Vec::new();
    for word in ["one", "two", "three"] {
        let messages = [
            call(1, word, json!({})),
            request(1, word, json!({})),
            request(1, "prompts/get", json!({"name": word})),
            request(1, "resources/read", json!({"uri": format!("probe://items/{word}")})),
            request(1, "resources/read", json!({"uri": format!("probe://{word}")})),
            request(1, "tasks/get", json!({"taskId": word})),
        ];
        for message in messages {
            probe.raw.modern(&from(word, message)).await.text().await;
        }
        probe.raw.with("mcp-protocol-version", word).post(&add()).await;
        probe.raw.session(word).await;
        let metrics = probe.admin.text("/metrics").await;
        let names = metrics.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned());
        series.push(names.collect::<Vec<_>>());
    }
    assert!(series[0].iter().any(|it| it.contains(r#"name="probe://items/{id}""#)));
    assert_eq!(series[0], series[2]);
}

#[tokio::test]
async fn a_clients_name_stays_text() {
    let site = Site::new();
    let probe = Probe::start(&site).await;
    let name = "<img src=x>\"\n\u{1b}[2J\u{9b}\u{202e}";
    probe.raw.result(&from(name, add())).await;
    probe.raw.modern(&from(name, call(1, "<b>x", json!({})))).await;
    probe.raw.result(&from(&"€".repeat(5000), add())).await;

    let page = probe.admin.text("/").await;
    assert!(page.contains("&#60;img src=x&#62;") && page.contains("&#60;b&#62;x"));
    assert!(!page.contains("<img") && !page.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
    let clients = &probe.admin.stats().await["clients"];
    only(clients, json!({"name": name, "requests": 2}));
    only(clients, json!({"name": "€".repeat(21)}));
    let log = probe.stop().await;
    assert!(!log.contains(['\u{1b}', '\u{9b}']));
    only(&events_in(&log), json!({"client": name, "name": "add"}));
}

#[tokio::test]
async fn it_can_be_mounted_with_a_table_of_ones_own() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::new("mounted", "1").store("memory").tool(amphi_fixtures::add);
    let rows = || vec![vec!["<east>".into(), "3".into()]];
    let server = server.count_usage().status_table("Queues", &["Queue", "#Depth"], rows);
    let mcp = server.into_service(address).await.unwrap();
    let app = axum::Router::new().nest_service("/ops", mcp.admin(address));
    let app = app.nest_service("/mcp", mcp.clone());
    tokio::spawn(async { axum::serve(listener, app).await });

    Raw::new(&format!("http://{address}/mcp")).result(&add()).await;
    let admin = Admin(Raw::new(&format!("http://{address}/ops")));
    let stats = admin.stats().await;
    only(&stats["tools"], json!({"name": "add", "calls": 1}));
    only(&stats["tables"], json!({"title": "Queues", "rows": [["<east>", "3"]]}));
    assert!(admin.text("").await.contains("<td>&#60;east&#62;</td>"));
    assert_eq!(admin.at("/").with("host", "rebound.example").get().await.status, 403);
    mcp.shut_down().await;
    assert_eq!(admin.at("/readyz").get().await.status, 503);
}
