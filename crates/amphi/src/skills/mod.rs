//! Agent skills (SEP-2640): folders of instructions, served as resources with a manifest.

mod client;
mod folder;
mod front_matter;
mod serve;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use serve::Skills;
use sha2::{Digest, Sha256};

use crate::model::Json;

/// The name of the extension.
pub const EXTENSION: &str = "io.modelcontextprotocol/skills";

const MAIN_FILE: &str = "SKILL.md";

/// What a server says of one skill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skill {
    /// The URI of its `SKILL.md`.
    pub uri: String,
    /// That file's front matter, with at least `name` and `description`.
    #[serde(rename = "frontmatter")]
    pub front_matter: Json,
    /// All of its files. A skill that is generated has none, and cannot be verified.
    #[serde(rename = "resources", default, deserialize_with = "listed")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SkillFile>,
}

/// One file in a skill's manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkillFile {
    /// Where it is read.
    pub uri: String,
    /// `sha256:` and the hash of its bytes.
    pub digest: String,
    /// How many bytes it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
}

/// A generated skill has a word in place of the list.
fn listed<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<SkillFile>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(_) => Ok(Vec::new()),
        list => Vec::deserialize(list).map_err(serde::de::Error::custom),
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
