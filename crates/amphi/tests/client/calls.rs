//! One API over HTTP, in every revision.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use amphi::{
    Client, Revision,
    client::Started,
    json,
    model::{Change, Interests},
    testing::Script,
};

use crate::support::*;

#[tokio::test]
async fn every_revision_lists_calls_prompts_and_reads() {
    let url = serve(server().page_size(2)).await;
    for &revision in Revision::ALL {
        let client = pinned(&url, revision).await;
        // Before any listing, so that the mirrored header has to be found out.
        assert_eq!(client.call("route", json!({"region": "nörd"})).await.unwrap().text(), "nörd");
        assert_eq!(client.tools().await.unwrap().len(), 7);
        let prompt = client.prompt("greet", ()).await.unwrap();
        assert_eq!(prompt.messages[0].content.as_text(), Some("Hello"));
        assert_eq!(client.read("app://note").await.unwrap().contents[0].as_text(), Some("a note"));
    }
}

#[tokio::test]
async fn callers_get_their_own_progress_across_a_resumed_stream() {
    let proxy = Proxy::plain(server()).await;
    for revision in [LEGACY, MODERN] {
        let client = pinned(&proxy.url, revision).await;
        let count = async || {
            let seen = Arc::new(Mutex::new(Vec::new()));
            let taken = seen.clone();
            let call =
                client.call("count", ()).on_progress(move |it| taken.lock().unwrap().push(it.done));
            assert_eq!(call.await.unwrap().text(), "counted");
            assert_eq!(*seen.lock().unwrap(), [1.0, 2.0], "{revision}");
        };
        tokio::join!(count(), count());
    }
    assert_eq!(proxy.count("tools/call"), 4);
    assert!(proxy.log().iter().any(|sent| !sent.header("last-event-id").is_empty()));
}

#[tokio::test]
async fn one_callback_answers_calls_and_tasks_in_both_eras() {
    let (url, script) = (serve(server()).await, Script::default());
    for revision in [Revision::V2025_06_18, LEGACY, MODERN] {
        let client = script.client().revision(revision).connect(&at(&url)).await.unwrap();
        script.confirm().confirm();
        assert_eq!(client.call("approve", ()).await.unwrap().text(), "approved");
        assert_eq!(client.call("job", ()).await.unwrap().text(), "finished");
    }
}

#[tokio::test]
async fn a_task_is_picked_up_by_id_through_a_failing_proxy() {
    let (upstream, script) = (serve(server()).await, Script::default());
    for (revision, method) in [(LEGACY, "tasks/result"), (MODERN, "tasks/update")] {
        let failed = Arc::new(AtomicBool::new(false));
        let proxy = Proxy::new(&upstream, move |sent| {
            let fails = sent.method() == method && !failed.swap(true, SeqCst);
            async move { if fails { status(502) } else { sent.forward().await } }
        })
        .await;
        let client = script.client().revision(revision).connect(&at(&proxy.url)).await.unwrap();
        script.confirm();
        let Started::Task(task) = client.call("job", ()).start().await.unwrap() else {
            panic!("no task")
        };
        assert_eq!(client.wait(&task.id).await.unwrap().text(), "finished");
        assert_eq!(proxy.count(method), 2);
    }
}

#[tokio::test]
async fn changes_are_heard_in_every_revision() {
    let url = serve(server()).await;
    for &revision in Revision::ALL {
        let client: Client = pinned(&url, revision).await;
        let mut changes = client.listen(Interests::lists()).await.unwrap();
        client.call("touch", ()).await.unwrap();
        assert_eq!(soon(changes.next()).await, Some(Change::Tools), "{revision}");
    }
}

#[tokio::test]
async fn a_client_whose_revision_is_turned_off_asks_to_be_connected_again() {
    let (both, legacy) = (serve(server()).await, serve(server().revisions([LEGACY])).await);
    let rolled_back = Arc::new(AtomicBool::new(false));
    let is_off = rolled_back.clone();
    let proxy = Proxy::new(&both, move |mut sent| {
        if is_off.load(SeqCst) {
            sent.upstream = legacy.trim_end_matches("/mcp").into();
        }
        async move { sent.forward().await }
    })
    .await;
    let (free, held) =
        (Client::connect(&proxy.url).await.unwrap(), pinned(&proxy.url, MODERN).await);
    assert!(free.call("Unsupported protocol version", ()).await.is_err());
    rolled_back.store(true, SeqCst);
    assert!(!free.is_closed() && sum(&free).await.is_err() && free.is_closed());
    assert!(sum(&held).await.is_err() && !held.is_closed());
    assert_eq!(sum(&Client::connect(&proxy.url).await.unwrap()).await.unwrap(), "3");
}
