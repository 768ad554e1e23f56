use amphi::{
    Client, Json, Revision, json,
    model::{Answer, Capability},
};

use crate::{amphi, command, serving};

#[tokio::test]
async fn a_release_is_made_announced_and_deleted_in_every_revision() {
    let home = tempfile::tempdir().unwrap();
    let (_demo, url) = serving(&mut command(home.path(), &["demo"])).await;
    let yes = |_| async { Answer::Accept(Some(json!({"confirm": true}).into())) };
    for (index, &revision) in Revision::ALL.iter().enumerate() {
        let builder = Client::builder().revision(revision).on_question([Capability::Forms], yes);
        let client = builder.connect(&url).await.unwrap();
        let (version, notes) = (revision.as_str(), "Faster checkout");
        let release = json!({"service": "shop", "version": version});
        let folder = home.path().join("amphi/demo/releases/shop").join(version);

        let start = json!({"service": "shop", "version": version, "notes": notes});
        let handle = client.call("deploy_start", &start).await.unwrap().text();
        assert_eq!(std::fs::read_to_string(folder.join("notes.md")).unwrap(), notes);
        assert!(
            client.call("deploy_start", &start).await.unwrap_err().message().contains("already")
        );
        let index_read = client.read("release://index").await.unwrap();
        assert!(index_read.contents[0].as_text().unwrap().contains(version));
        let prompt = client.prompt("release_notes", &release).await.unwrap();
        assert!(prompt.messages[0].content.as_text().unwrap().ends_with(notes));

        // Questions came with the third revision.
        let is_deleted = client.call("deploy_delete", &release).await.is_ok();
        assert_eq!((is_deleted, folder.exists()), (index >= 2, index < 2));
        let status = client.call("deploy_status", json!({"handle": handle})).await.unwrap();
        let live = status.parse::<Json>().unwrap().member("live").unwrap();
        assert_eq!(live.parse::<bool>().unwrap(), !is_deleted);
    }

    let (code, _, errors) = amphi(&["call", &url, "deploy_start", "service=..", "version=x"]).await;
    assert!(code != 0 && errors.contains("`service` must be"), "{errors}");
    let oldest = ["call", &url, "deploy_delete", "service=shop", "version=2024-11-05"];
    let (code, _, errors) = amphi(&oldest).await;
    assert!(code == 1 && errors.contains("no terminal"), "{errors}");
    assert!(home.path().join("amphi/demo/releases/shop/2024-11-05").exists());
}
