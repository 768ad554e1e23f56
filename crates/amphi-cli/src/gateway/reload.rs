//! Reads the config file, and follows its changes.

use std::path::{Path, PathBuf};

use amphi::Result;

use super::{
    LISTS,
    config::{self, Definition, Place},
    log,
    provider::Gateway,
};
use crate::mistake;

/// The servers of a file, each of which the system could start.
pub async fn load(path: &Path) -> Result<Vec<Definition>> {
    let definitions = config::load(path).await?;
    for Definition { name, place, .. } in &definitions {
        if let Some(field) = field_with_nul(place) {
            let why = "it holds a NUL character, which no program can be given";
            return Err(mistake(format!("{}: server {name:?}: `{field}`: {why}", path.display())));
        }
    }
    Ok(definitions)
}

fn field_with_nul(place: &Place) -> Option<String> {
    let Place::Child { words, env, folder } = place else { return None };
    let word = words.iter().position(|word| word.contains('\0'));
    let variable = env.iter().find(|(name, value)| name.contains('\0') || value.contains('\0'));
    let folder = folder.as_ref().filter(|it| it.to_string_lossy().contains('\0'));
    (word.map(|index| if index == 0 { "command" } else { "args" }.into()))
        .or(variable.map(|(name, _)| format!("env.{}", name.escape_debug())))
        .or(folder.map(|_| "cwd".into()))
}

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
        let loaded = load(&self.path).await;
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
