//! The cargo workspace that a new project lies in. Its manifest is read, and never changed.

use std::path::{Path, PathBuf};

use amphi::Result;
use glob::{MatchOptions, Pattern};
use serde::Deserialize;
use serde_json::Value;

use super::read_toml;

/// A workspace is given by the path of its manifest.
pub enum Workspace {
    None,
    /// Its `members` cover the project, which may then not be a workspace of its own.
    Member(PathBuf),
    /// They do not, and cargo would refuse to build a project that did not say so.
    Apart(PathBuf),
}

#[derive(Deserialize)]
struct Manifest {
    workspace: Option<Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Table {
    members: Vec<PathBuf>,
    exclude: Vec<PathBuf>,
}

impl Workspace {
    pub fn around(project: &Path) -> Result<Self> {
        for root in project.ancestors().skip(1) {
            let manifest = root.join("Cargo.toml");
            if let Some(Manifest { workspace: Some(table) }) = read_toml(&manifest)? {
                let place = if table.covers(root, project) { Self::Member } else { Self::Apart };
                return Ok(place(manifest));
            }
        }
        Ok(Self::None)
    }
}

impl Table {
    /// As in cargo, `exclude` wins over a pattern but not over a plain path.
    fn covers(&self, root: &Path, project: &Path) -> bool {
        let within = |paths: &[PathBuf]| paths.iter().any(|it| project.starts_with(root.join(it)));
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let root = PathBuf::from(Pattern::escape(&root.to_string_lossy()));
        let matches = |member| {
            let pattern: PathBuf = root.join(member).components().collect();
            Pattern::new(&pattern.to_string_lossy())
                .is_ok_and(|pattern| pattern.matches_path_with(project, options))
        };
        self.members.iter().any(matches) && (within(&self.members) || !within(&self.exclude))
    }
}

/// Whether the manifest already says where `amphi-macros` is.
pub fn patches_macros(manifest: &Path) -> Result<bool> {
    let manifest: Value = read_toml(manifest)?.unwrap_or_default();
    Ok(!manifest["patch"]["crates-io"]["amphi-macros"].is_null())
}
