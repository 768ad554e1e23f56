//! Where a new project gets amphi: from where this program got it, unless a flag says otherwise.

use std::path::{Path, PathBuf};

use amphi::{__private::SOURCE_FOLDER, Result};
use serde_json::Value;
use url::Url;

use super::read_toml;
use crate::{files::at, mistake, terminal};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What cargo calls its default registry, whichever protocol or mirror it uses.
const CRATES_IO: &str = "https://github.com/rust-lang/crates.io-index";

#[derive(clap::Args)]
#[group(id = "origin")]
pub struct Flags {
    /// Depend on amphi in this folder: a checkout, or the unpacked package
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["git", "rev"])]
    path: Option<PathBuf>,
    /// Depend on amphi in this git repository
    #[arg(long, value_name = "URL")]
    git: Option<Url>,
    /// With --git: a commit, or a tag
    #[arg(long, requires = "git")]
    rev: Option<String>,
}

impl Flags {
    pub fn resolve(&self) -> Result<Origin> {
        match (&self.path, &self.git) {
            (Some(folder), _) => Origin::folder(folder),
            (_, Some(url)) => Ok(Origin::git(url.clone(), self.rev.as_deref())),
            _ => Origin::installed().map_or_else(Origin::built, Ok),
        }
    }
}

/// Values for a manifest, as TOML.
pub struct Origin {
    pub dependency: String,
    /// A package asks the registry for its macros, so an unpacked one needs them patched in.
    pub macros: Option<String>,
}

impl Origin {
    /// The repository or registry that `cargo install` has recorded for this program.
    fn installed() -> Option<Self> {
        let program = dunce::canonicalize(std::env::current_exe().ok()?).ok()?;
        let record: Value = read_toml(&program.parent()?.with_file_name(".crates.toml")).ok()??;
        let this = format!("{} {VERSION} (", env!("CARGO_PKG_NAME"));
        let source = record["v1"].as_object()?.keys().find_map(|id| id.strip_prefix(&this))?;
        let source = source.strip_suffix(')')?;
        match source.split_once('+')? {
            ("git", url) => {
                let mut url = Url::parse(url).ok()?;
                let commit = url.fragment()?.to_owned();
                url.set_fragment(None);
                url.set_query(None);
                Some(Self::git(url, Some(&commit)))
            }
            ("registry", CRATES_IO) => Some(Self::crates_io()),
            ("registry", index) | ("sparse", index) => {
                let index = if source.starts_with("sparse") { source } else { index };
                let dependency = table(&[("version", VERSION), ("registry-index", index)]);
                Some(Self { dependency, macros: None })
            }
            _ => None,
        }
    }

    /// The folder from which this program's library was compiled.
    fn built() -> Result<Self> {
        let folder = Path::new(SOURCE_FOLDER);
        let above = |levels| folder.ancestors().nth(levels).unwrap_or(folder);
        let index = above(1).file_name().unwrap_or_default().to_string_lossy();
        if above(2).ends_with("registry/src") && index.starts_with("index.crates.io-") {
            return Ok(Self::crates_io());
        }
        let origin = Self::folder(folder).map_err(|why| {
            mistake(format!(
                "The amphi that this program was built from is gone ({why}). Say where amphi is \
                 with --path or --git"
            ))
        })?;
        if above(4).ends_with("git/checkouts") || above(2).ends_with("registry/src") {
            terminal::note(
                "amphi: this program was moved from where cargo installed it, so the project \
                 depends on cargo's cache, which does not last. Prefer --git or --path",
            );
        }
        Ok(origin)
    }

    fn crates_io() -> Self {
        Self { dependency: quoted(VERSION), macros: None }
    }

    fn git(mut url: Url, rev: Option<&str>) -> Self {
        // A manifest gets committed. Over HTTP a token may stand in the user's place.
        url.set_password(None).ok();
        if url.scheme().starts_with("http") {
            url.set_username("").ok();
        }
        let mut entries = vec![("git", url.as_str())];
        entries.extend(rev.map(|rev| ("rev", rev)));
        Self { dependency: table(&entries), macros: None }
    }

    fn folder(given: &Path) -> Result<Self> {
        let root = dunce::canonicalize(given).map_err(at(given))?;
        let (library, manifest) = find("amphi", [root.join("crates/amphi"), root.clone()])
            .ok_or_else(|| at(given)("it is neither a checkout of amphi nor its package"))?;
        let dependency = by_path(&library)?;
        if manifest["dependencies"]["amphi-macros"].get("path").is_some() {
            return Ok(Self { dependency, macros: None });
        }
        let version = manifest["package"]["version"].as_str().unwrap_or(VERSION);
        let package = format!("amphi-macros-{version}");
        let beside = [&*package, "amphi-macros"].map(|name| library.with_file_name(name));
        let (macros, _) = find("amphi-macros", beside)
            .ok_or_else(|| at(given)(format!("unpack {package}.crate beside it")))?;
        Ok(Self { dependency, macros: Some(by_path(&macros)?) })
    }
}

/// The first of `folders` that holds the package, and its manifest.
fn find(package: &str, folders: [PathBuf; 2]) -> Option<(PathBuf, Value)> {
    folders.into_iter().find_map(|folder| {
        let manifest: Value = read_toml(&folder.join("Cargo.toml")).ok()??;
        (manifest["package"]["name"] == package).then_some((folder, manifest))
    })
}

fn by_path(folder: &Path) -> Result<String> {
    let path = folder.to_str().ok_or_else(|| at(folder)("a manifest needs a path in UTF-8"))?;
    Ok(table(&[("path", path)]))
}

fn table(entries: &[(&str, &str)]) -> String {
    let entries = entries.iter().map(|(key, value)| format!("{key} = {}", quoted(value)));
    format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
