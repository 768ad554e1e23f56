//! Checks each request's token, and tells clients how to get one.

use std::time::{Duration, SystemTime};

use ahash::HashMap;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Uri};
use parking_lot::RwLock;
use serde_json::json;

use super::{LEEWAY, Verified, Verifier};
use crate::model::{Error, ErrorKind, Json, Principal, Result};

const METADATA: &str = "/.well-known/oauth-protected-resource";
const ISSUER_METADATA: &str = "/.well-known/oauth-authorization-server";

/// How long a check is trusted, and so how late a revocation can take effect.
const REMEMBER: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_BYTES: usize = 32 << 20;
const MAX_TOKEN: usize = 32 * 1024;

trait Erased: Send + Sync {
    fn verify<'a>(
        &'a self,
        token: &'a str,
        resource: &'a str,
    ) -> BoxFuture<'a, Result<Option<Verified>>>;
    fn issuer(&self) -> Option<&str>;
    fn issuer_metadata(&self) -> BoxFuture<'_, Result<Option<Json>>>;
}

impl<V: Verifier> Erased for V {
    fn verify<'a>(
        &'a self,
        token: &'a str,
        resource: &'a str,
    ) -> BoxFuture<'a, Result<Option<Verified>>> {
        Verifier::verify(self, token, resource).boxed()
    }

    fn issuer(&self) -> Option<&str> {
        Verifier::issuer(self)
    }

    fn issuer_metadata(&self) -> BoxFuture<'_, Result<Option<Json>>> {
        Verifier::issuer_metadata(self).boxed()
    }
}

#[derive(Default)]
pub(crate) struct Verifiers {
    all: Vec<Box<dyn Erased>>,
    /// What every caller needs.
    pub(super) scopes: Vec<String>,
    /// A broad scope, and one that it includes.
    pub(super) implied: Vec<(String, String)>,
}

impl Verifiers {
    pub(super) fn add(&mut self, verifier: impl Verifier) {
        self.all.push(Box::new(verifier));
    }

    /// `principal` with all the scopes that its own imply, directly or not.
    fn widen(&self, mut principal: Principal) -> Principal {
        while let Some((_, narrow)) = self
            .implied
            .iter()
            .find(|(broad, narrow)| principal.has_scope(broad) && !principal.has_scope(narrow))
        {
            principal = principal.with_scopes([narrow]);
        }
        principal
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty() && self.scopes.is_empty()
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.all.is_empty() && !self.scopes.is_empty() {
            true => {
                Err(Error::setup("a scope is required, but no token can grant it; add `.auth(…)`"))
            }
            false => Ok(()),
        }
    }

    pub(crate) fn issuers(&self) -> Vec<&str> {
        self.all.iter().filter_map(|verifier| verifier.issuer()).collect()
    }
}

pub(crate) struct Gate {
    verifiers: Verifiers,
    resource: String,
    metadata_path: String,
    metadata_url: String,
    remembered: RwLock<Remembered>,
}

#[derive(Default)]
struct Remembered {
    tokens: HashMap<Box<[u8]>, (Verified, SystemTime)>,
    size: usize,
}

impl Gate {
    /// `resource` is the endpoint's URL as clients know it.
    pub(crate) fn new(verifiers: Verifiers, resource: &Uri) -> Self {
        let origin = format!(
            "{}://{}",
            resource.scheme_str().unwrap_or("http"),
            resource.authority().map_or("", |it| it.as_str())
        );
        let path = resource.path().trim_end_matches('/');
        let metadata_path = format!("{METADATA}{path}");
        let (resource, metadata_url) =
            (format!("{origin}{path}"), format!("{origin}{metadata_path}"));
        Self { verifiers, resource, metadata_path, metadata_url, remembered: RwLock::default() }
    }

    /// `authorization` is the value of that header.
    pub(crate) async fn admit(&self, authorization: Option<&[u8]>) -> Result<Verified> {
        let bearer = authorization
            .and_then(|it| it.split_at_checked(7))
            .filter(|it| it.0.eq_ignore_ascii_case(b"bearer "));
        let Some(token) = bearer.map(|(_, token)| token.trim_ascii()) else {
            return Err(Error::new(ErrorKind::Unauthorized, "This server needs a bearer token")
                .with_data(Json::default()));
        };
        let now = SystemTime::now();
        let known = self
            .remembered
            .read()
            .tokens
            .get(token)
            .filter(|(_, until)| now < *until)
            .map(|it| it.0.clone());
        match known {
            Some(verified) => Ok(verified),
            None => Box::pin(self.verify(token, now)).await,
        }
    }

    async fn verify(&self, token: &[u8], now: SystemTime) -> Result<Verified> {
        let mut refusal =
            Error::new(ErrorKind::Unauthorized, "The token is not one that this server knows");
        let text =
            std::str::from_utf8(token).ok().filter(|text| (1..=MAX_TOKEN).contains(&text.len()));
        for (verifier, text) in
            self.verifiers.all.iter().filter_map(|verifier| Some((verifier, text?)))
        {
            match verifier.verify(text, &self.resource).await {
                Ok(Some(verified)) if !verified.principal.is_anonymous() => {
                    return self.accept(token, verified, now);
                }
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Unauthorized => {
                    // An earlier verifier that could not answer might have accepted it.
                    return Err(match refusal.kind() {
                        ErrorKind::Unavailable => refusal,
                        _ => Error::new(error.kind(), error.message()),
                    });
                }
                Err(_) => {
                    let message = "The token cannot be checked just now; try again shortly";
                    refusal = Error::new(ErrorKind::Unavailable, message).passing();
                }
            }
        }
        Err(refusal)
    }

    fn accept(&self, token: &[u8], mut verified: Verified, now: SystemTime) -> Result<Verified> {
        if verified.expires.is_some_and(|expires| expires < now - LEEWAY) {
            return Err(Error::new(ErrorKind::Unauthorized, "The token has expired"));
        }
        verified.principal = self.verifiers.widen(verified.principal);
        verified.principal.require(&self.verifiers.scopes)?;
        let until = verified.expires.map_or(now + REMEMBER, |expires| expires.min(now + REMEMBER));
        // A token's claims are kept beside it.
        let size = |token: &[u8]| 2 * token.len() + 512;
        let Remembered { tokens, size: total } = &mut *self.remembered.write();
        if *total > MAX_REMEMBERED_BYTES {
            tokens.retain(|_, (_, until)| now < *until && rand::random());
            *total = tokens.keys().map(|token| size(token)).sum();
        }
        if tokens.insert(token.into(), (verified.clone(), until)).is_none() {
            *total += size(token);
        }
        Ok(verified)
    }

    /// The `WWW-Authenticate` for a refusal, if it is about credentials.
    pub(crate) fn challenge(&self, error: &Error) -> Option<HeaderValue> {
        let needed = error
            .data()
            .and_then(|data| data.member("scope")?.parse::<String>().ok())
            .unwrap_or_default();
        let mut scopes: Vec<&str> = self.verifiers.scopes.iter().map(String::as_str).collect();
        scopes.extend(
            needed
                .split(' ')
                .filter(|it| !it.is_empty() && !self.verifiers.scopes.iter().any(|own| own == it)),
        );
        let code = match error.kind() {
            // A request with no token at all gets no error code.
            ErrorKind::Unauthorized => error.data().is_none().then_some("invalid_token"),
            ErrorKind::Forbidden => Some("insufficient_scope"),
            _ => return None,
        };
        let plain = |text: &str| {
            text.replace(|it| !matches!(it, ' '..='~') || matches!(it, '"' | '\\'), "'")
        };
        let parameters = [
            ("error", code.map(String::from)),
            ("scope", (!scopes.is_empty()).then(|| scopes.join(" "))),
            (
                "resource_metadata",
                (!self.verifiers.issuers().is_empty()).then(|| self.metadata_url.clone()),
            ),
            ("error_description", code.map(|_| error.message().into())),
        ];
        let parameters = parameters
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}=\"{}\"", plain(&value?))));
        let parameters = parameters.collect::<Vec<_>>().join(", ");
        format!("Bearer {}", if parameters.is_empty() { "realm=\"mcp\"" } else { &parameters })
            .try_into()
            .ok()
    }

    pub(crate) fn metadata_path(&self) -> &str {
        &self.metadata_path
    }

    /// The first issuer's metadata, if `path` is where this origin's would be if it were an issuer.
    pub(crate) async fn issuer_metadata(&self, path: &str) -> Result<Option<String>> {
        let first = self.verifiers.all.iter().find_map(|it| Some((it, it.issuer()?)));
        let origin = self.metadata_url.strip_suffix(&self.metadata_path).unwrap_or_default();
        // An issuer that is this origin publishes its own, and fetching that would end here.
        let is_apart = |issuer: &str| !issuer.trim_end_matches('/').eq_ignore_ascii_case(origin);
        match first.filter(|(_, issuer)| path == ISSUER_METADATA && is_apart(issuer)) {
            Some((verifier, _)) => Ok(verifier.issuer_metadata().await?.map(|it| it.to_string())),
            None => Ok(None),
        }
    }

    /// The protected-resource metadata of RFC 9728, if `path` is a place for it. A proxy may have
    /// put the endpoint's own path, `local`, for the public one.
    pub(crate) fn metadata(&self, path: &str, local: Option<&str>) -> Option<String> {
        let rest = path.strip_prefix(METADATA)?.trim_end_matches('/');
        let issuers = self.verifiers.issuers();
        let mut metadata = json!({"resource": self.resource, "authorization_servers": issuers, "bearer_methods_supported": ["header"]});
        if !self.verifiers.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.verifiers.scopes);
        }
        let is_ours =
            rest.is_empty() || Some(rest) == local || rest == &self.metadata_path[METADATA.len()..];
        (is_ours && !issuers.is_empty()).then(|| metadata.to_string())
    }
}
