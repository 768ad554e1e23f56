//! `amphi new`: writes a project with one tool and its test.

mod origin;
mod workspace;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use amphi::Result;

use self::{origin::Origin, workspace::Workspace};
use crate::{files::at, mistake, terminal};

/// Names of the project's dependencies, of Rust's own crates, of folders in `target`, and of
/// devices on Windows.
const TAKEN: &str = "amphi amphi_macros schemars serde tokio alloc core proc_macro std test \
                     build deps examples incremental aux con nul prn";

#[derive(clap::Args)]
pub struct New {
    /// The folder to write, which must be new or empty; its last part names the project
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Name the project this instead
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    origin: origin::Flags,
}

impl New {
    pub fn run(self) -> Result<()> {
        let folder = resolve(&self.folder).map_err(at(&self.folder))?;
        let last = folder.file_name().unwrap_or_default().to_string_lossy();
        let name = self.name.as_deref().unwrap_or(&last);
        check_name(name)?;
        check_vacant(&folder)?;
        let (origin, workspace) = (self.origin.resolve()?, Workspace::around(&folder)?);
        let files = [
            ("Cargo.toml", &*manifest(name, &origin, &workspace)?),
            ("src/main.rs", include_str!("project/main.rs")),
            ("README.md", &include_str!("project/README.md").replace("{name}", name)),
            (".gitignore", "/target\n"),
        ];
        for (file, text) in files {
            let path = folder.join(file);
            create(&path, text).map_err(at(&path))?;
        }
        let place = match &workspace {
            Workspace::None => String::new(),
            Workspace::Member(root) => format!("\nIt joins the workspace of {}", root.display()),
            Workspace::Apart(root) => format!(
                "\nIt stays out of the workspace of {}; to join that, remove `[workspace]` from \
                 the project's Cargo.toml and list it in `members`",
                root.display()
            ),
        };
        terminal::print(&format!(
            "Wrote {name} in {}\nIt depends on amphi = {}{place}\n\nIn that folder:\n  cargo test\n  \
             amphi call 'cargo run -q' count text='one two three'\n  \
             cargo run -- --http 127.0.0.1:8000",
            folder.display(),
            origin.dependency,
        ))
    }
}

/// The absolute path without links or `..`, of a folder that need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (dunce::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, last))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(last))
        }
        (resolved, _) => resolved,
    }
}

fn check_name(name: &str) -> Result<()> {
    let plain = name.to_ascii_lowercase().replace('-', "_");
    let is_port = matches!(plain.as_bytes(), [b'c', b'o', b'm', n] | [b'l', b'p', b't', n] if n.is_ascii_digit());
    let why = if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !plain.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        || name.len() > 64
    {
        "a name starts with a letter, and has at most 64 ASCII letters, digits, `-` and `_`"
    } else if is_port || TAKEN.split(' ').any(|taken| taken == plain) {
        "a dependency, cargo or Windows uses that name"
    } else {
        return Ok(());
    };
    Err(mistake(format!("{name:?} cannot name a project: {why}. Give another with --name")))
}

/// A repository with nothing in it yet counts as empty.
fn check_vacant(folder: &Path) -> Result<()> {
    let mut entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(at(folder))?,
    };
    match entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git")) {
        true => Ok(()),
        false => Err(at(folder)("it is not empty, so nothing was written")),
    }
}

fn manifest(name: &str, origin: &Origin, workspace: &Workspace) -> Result<String> {
    let mut text = format!(
        r#"[package]
name = "{name}"
version = "0.1.0"
edition = "2024"

[dependencies]
amphi = {}
schemars = "1"
serde = {{ version = "1", features = ["derive"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
"#,
        origin.dependency
    );
    if let Some(macros) = &origin.macros {
        let patch = format!("[patch.crates-io]\namphi-macros = {macros}\n");
        match workspace {
            // Cargo reads patches from the root alone.
            Workspace::Member(root) if workspace::patches_macros(root)? => {}
            Workspace::Member(root) => {
                return Err(at(root)(format!("the project would join it; first add\n{patch}")));
            }
            _ => text += &format!("\n{patch}"),
        }
    }
    if let Workspace::Apart(_) = workspace {
        text += "\n# This keeps it out of the workspace in a folder above.\n[workspace]\n";
    }
    Ok(text)
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::File::create_new(path)?.write_all(text.as_bytes())
}

/// One of cargo's files, if it is there.
fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => toml::from_str(&text.map_err(at(path))?).map(Some).map_err(at(path)),
    }
}
