//! Skills and apps, across the gateway.

use std::collections::HashSet;

use amphi::{Catalog, Client, Context, Error, ErrorKind, Extension, Json, Result, json, skills};

use super::{
    provider::{Gateway, may_use},
    source::Source,
};

const APPS: &str = "io.modelcontextprotocol/ui";

/// How many pages of an upstream's skills are read.
const MAX_PAGES: usize = 1000;

/// Declares those of an upstream's extensions that cross, and says whether it has skills.
pub async fn declare(catalog: &Catalog, upstream: &Client) -> bool {
    let mut theirs = upstream.server().extensions;
    // A legacy server may have no way to declare them, and an old one exits on an unknown method.
    if !upstream.revision().is_modern() {
        let listed = tokio::time::timeout(super::GLANCE, upstream.resources()).await;
        let listed = listed.into_iter().flatten().flatten().collect::<Vec<_>>();
        if listed.iter().any(|it| it.uri.starts_with("ui://")) && theirs.get(APPS).is_none() {
            theirs.insert(APPS, json!({}));
        }
        if listed.iter().any(|it| it.uri.ends_with("/SKILL.md"))
            && theirs.get(skills::EXTENSION).is_none()
            && upstream.call_extension("skills/list", ()).timeout(super::GLANCE).await.is_ok()
        {
            theirs.insert(skills::EXTENSION, json!({}));
        }
    }
    for (name, settings) in theirs.iter().filter(|it| [APPS, skills::EXTENSION].contains(&it.0)) {
        catalog.declare_extension(name, settings.clone());
    }
    theirs.get(skills::EXTENSION).is_some()
}

pub fn skills(gateway: &Gateway) -> Extension {
    let listing = gateway.clone();
    let extension = Extension::new(skills::EXTENSION).undeclared();
    let extension = extension.method("skills/list", move |cx, _: Json| list(listing.clone(), cx));
    ["skills/get", "resources/directory/read"].into_iter().fold(extension, |extension, method| {
        let gateway = gateway.clone();
        extension.method(method, move |cx, params| first(gateway.clone(), cx, method, params))
    })
}

async fn list(gateway: Gateway, cx: Context) -> Result<Json> {
    let lists = ask(&gateway, &cx, "skills/list", entries).await?;
    if let Some(Err(error)) = lists.first().filter(|_| lists.iter().all(Result::is_err)) {
        return Err(error.clone());
    }
    let lists = lists.into_iter().filter_map(|list| {
        list.inspect_err(|error| super::log(&format!("some skills are left out: {error}"))).ok()
    });
    // A URI is read from the first server that has it, so that one's entry is kept.
    let mut seen = HashSet::new();
    let all = lists.flatten().filter(|it| seen.insert(it.member("uri").map(|uri| uri.to_string())));
    Ok(uncached([("skills".into(), Json::array(all))]))
}

/// An upstream's skills, as it lists them.
async fn entries(client: Client) -> Result<Vec<Json>> {
    let (mut all, mut cursor) = (Vec::new(), None::<Json>);
    for _ in 0..MAX_PAGES {
        let params = Json::object(cursor.clone().map(|it| ("cursor", it)));
        let page = client.call_extension("skills/list", params).await?;
        all.extend(page.member("skills").unwrap_or_default().items());
        match page.member("nextCursor") {
            None => break,
            next if next == cursor => break,
            next => cursor = next,
        }
    }
    Ok(all)
}

fn uncached(members: impl IntoIterator<Item = (String, Json)>) -> Json {
    let own = members.into_iter().filter(|it| !["ttlMs", "cacheScope"].contains(&&*it.0));
    Json::object(own.chain(Json::from(json!({"ttlMs": 0, "cacheScope": "private"})).members()))
}

/// The first answer that is no error, or else the first error.
async fn first(gateway: Gateway, cx: Context, method: &'static str, params: Json) -> Result<Json> {
    let params = &params;
    let send = |client: Client| async move { client.call_extension(method, params).await };
    let mut answers = ask(&gateway, &cx, method, send).await?;
    let result = answers.swap_remove(answers.iter().position(Result::is_ok).unwrap_or(0))?;
    Ok(uncached(result.members().into_iter().filter(|it| it.0 != "_meta")))
}

/// The answer of each upstream that has the method. There is at least one.
async fn ask<T, F: Future<Output = Result<T>>>(
    gateway: &Gateway,
    cx: &Context,
    method: &str,
    send: impl Fn(Client) -> F,
) -> Result<Vec<Result<T>>> {
    let send = &send;
    let ask = |Source { upstream, connection }| async move {
        if !connection.has_skills || !may_use(cx, &upstream) {
            return Ok(Vec::new());
        }
        Ok(match send(connection.client.clone()).await {
            Err(error) if error.kind() == ErrorKind::UnknownMethod => Vec::new(),
            answer => vec![answer.map_err(|error| upstream.for_caller(error))],
        })
    };
    let answers = Some(gateway.gather(cx, ask).await?).filter(|all| !all.is_empty());
    answers
        .ok_or_else(|| Error::new(ErrorKind::UnknownMethod, format!("Method not found: {method}")))
}
