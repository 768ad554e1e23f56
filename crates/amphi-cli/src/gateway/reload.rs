//! Follows the changes of the config file.

use std::path::PathBuf;

use amphi::Result;

use super::{
    LISTS,
    config::{self, Definition},
    log,
    provider::Gateway,
};

pub struct Follower {
    path: PathBuf,
    text: Option<String>,
    /// What the text came to, and whether that has been acted on.
    loaded: Option<Result<Vec<Definition>>>,
    is_applied: bool,
}

impl Follower {
    pub fn new(path: PathBuf) -> Self {
        Self { path, text: None, loaded: None, is_applied: false }
    }

    /// Applies a change, once the file has read the same twice: one that is being written may be
    /// valid and not whole.
    pub async fn look(&mut self, gateway: &Gateway) {
        let text = tokio::fs::read_to_string(&self.path).await.ok();
        // An `envFile` can change by itself, and only a parse tells where it is.
        let stands_alone = text.as_ref().is_some_and(|text| !text.contains("envFile"));
        if self.is_applied && stands_alone && text == self.text {
            return;
        }
        let loaded = config::load(&self.path).await;
        self.text = text;
        if self.loaded.as_ref() != Some(&loaded) {
            (self.loaded, self.is_applied) = (Some(loaded), false);
        } else if !std::mem::replace(&mut self.is_applied, true) {
            match loaded.map(|definitions| gateway.define(definitions)) {
                Ok(false) => {}
                Ok(true) => {
                    log(&format!("reloaded {}", self.path.display()));
                    LISTS.into_iter().for_each(|change| gateway.catalog.notify(change));
                }
                Err(error) => log(&format!("{error}; the servers stay as they were")),
            }
        }
    }
}
