//! Odd input at the edges of the parsers, of the kinds that the targets in `fuzz/` look for.

use amphi::json;

use crate::support::*;

#[tokio::test]
async fn a_quoted_parameter_of_accept_is_neither_a_range_nor_a_weight() {
    let raw = listen(server(&Effects::default())).await;
    let sum = call(1, "add", json!({"a": 1, "b": 2}));
    let cases = [
        (r#"text/event-stream;a="b,application/json;c=d""#, "text/event-stream"),
        (r#"text/event-stream;a="\",application/json;""#, "text/event-stream"),
        (r#"text/event-stream;a="\\",application/json"#, "application/json"),
        (r#"application/json;a=";q=0;", text/event-stream"#, "application/json"),
        (r#"application/json;a=",";q=0, text/event-stream"#, "text/event-stream"),
    ];
    for (accept, expected) in cases {
        let raw = raw.with("accept", accept);
        for reply in [raw.modern(&sum).await, raw.post(&sum).await] {
            assert_eq!(reply.header("content-type"), expected, "{accept}");
        }
    }
}

#[cfg(feature = "skills")]
mod front_matter {
    use amphi::{Result, Server, json, skills::Skills};

    use crate::support::clients;

    fn skill(more: &str) -> Result<Skills> {
        Skills::embedded([("a/SKILL.md", format!("---\nname: a\ndescription: b\n{more}\n---\n"))])
    }

    fn nested(levels: usize) -> String {
        format!("deep: {}{}", "[".repeat(levels), "]".repeat(levels))
    }

    #[test]
    fn is_refused_if_it_is_ambiguous_or_beyond_its_bounds() {
        let aliases = |value: &str| format!("x: &x {value}\ny: [{}]", "*x,".repeat(1000));
        let cases = [
            ("description: c".into(), r#""description" is given twice"#),
            ("metadata: {1: a, '1': b}".into(), r#""1" is given twice"#),
            (nested(64), "nests over 64 levels"),
            (nested(100_000), "over 16 KiB"),
            (aliases(&"x".repeat(1000)), "aliases repeat too much"),
            (aliases(&format!("[{}]", "0,".repeat(1000))), "aliases repeat too much"),
            (aliases(&format!("{{{}: 0}}", "x".repeat(1000))), "aliases repeat too much"),
        ];
        for (more, cause) in cases {
            let error = skill(&more).unwrap_err().to_string();
            assert!(error.contains("a/SKILL.md") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_fault_that_cannot_be_seen_is_named() {
        let text = "---\nname: a\ndescription: b\n---\n";
        for (old, new, cause) in [("\n", "\r", "end in CR"), (" b", "\u{a0}b", "no-break space")] {
            let error = Skills::embedded([("a/SKILL.md", text.replace(old, new))]).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }

    #[tokio::test]
    async fn reaches_a_client_whole_if_it_is_within_them() {
        let more = format!("x: &x [1, -2, 0.5, true, ~, c]\ny: *x\n{}", nested(63));
        for client in clients(Server::new("test", "1").skills(skill(&more).unwrap())).await {
            let listed = client.skills().await.unwrap().remove(0);
            let expected = json!([1, -2, 0.5, true, null, "c"]);
            assert_eq!(listed.front_matter.member("y"), Some(expected.into()));
            client.skill_file(&listed, &listed.uri).await.unwrap();
        }
    }
}
