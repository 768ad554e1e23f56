//! `amphi new`. The project's source runs as the example `project`, and `.ci/install-check` builds
//! what is written after each kind of install.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

const AMPHI: &str = env!("CARGO_BIN_EXE_amphi");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The output, or for exit code 2 the errors.
fn run(program: impl AsRef<Path>, folder: &Path, words: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program.as_ref());
    let output = command.arg("new").args(words).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.code() {
        Some(0) => Ok(text(output.stdout)),
        Some(2) => Err(text(output.stderr)),
        _ => panic!("{output:?}"),
    }
}

fn new(folder: &Path, words: &[&str]) -> Result<String, String> {
    run(AMPHI, folder, words)
}

fn write(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn manifest(project: impl AsRef<Path>) -> Value {
    toml::from_str(&fs::read_to_string(project.as_ref().join("Cargo.toml")).unwrap()).unwrap()
}

fn by_path(folder: impl AsRef<Path>) -> Value {
    json!({"path": dunce::canonicalize(folder).unwrap()})
}

/// The root of the workspace that cargo finds from `folder`, which it must accept.
fn workspace_root(folder: &Path) -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(folder);
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    by_path(metadata["workspace_root"].as_str().unwrap())
}

fn unpack(folder: &Path, package: &str) -> String {
    let name = format!("{package}-{VERSION}");
    let text = format!("[package]\nname = '{package}'\nversion = '{VERSION}'\n");
    write(folder.join(&name).join("Cargo.toml"), &text);
    name
}

#[test]
fn a_project_depends_on_the_checkout_that_the_program_was_built_from() {
    let here = tempfile::tempdir().unwrap();
    let said = new(here.path(), &["weather"]).unwrap();
    assert!(said.contains("cargo test"), "{said}");
    let project = here.path().join("weather");
    let library = by_path(Path::new(CHECKOUT).join("crates/amphi"));
    assert_eq!(manifest(&project)["dependencies"]["amphi"], library);
    assert_eq!(workspace_root(&project), by_path(&project));
    let read = |file| fs::read_to_string(project.join(file)).unwrap();
    assert_eq!(read(".gitignore"), "/target\n");
    assert!(read("README.md").contains(r#"{"weather": {"command": "weather"}}"#));
}

#[test]
fn a_project_depends_on_what_cargo_installed_the_program_from() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = root.path().join("bin").join(Path::new(AMPHI).file_name().unwrap());
    fs::create_dir(root.path().join("bin")).unwrap();
    fs::hard_link(AMPHI, &program).unwrap();
    let git = |url| json!({"git": url, "rev": "0a1b"});
    let registry = |index| json!({"version": VERSION, "registry-index": index});
    for (source, dependency) in [
        ("git+file:///srv/amphi#0a1b", git("file:///srv/amphi")),
        ("git+https://git.test/amphi.git?branch=next#0a1b", git("https://git.test/amphi.git")),
        ("git+https://token:secret@git.test/amphi#0a1b", git("https://git.test/amphi")),
        ("git+ssh://git@git.test/amphi#0a1b", git("ssh://git@git.test/amphi")),
        ("registry+https://github.com/rust-lang/crates.io-index", json!(VERSION)),
        ("registry+https://crates.test/index", registry("https://crates.test/index")),
        ("sparse+https://crates.test/", registry("sparse+https://crates.test/")),
        ("path+file:///srv/amphi", by_path(Path::new(CHECKOUT).join("crates/amphi"))),
    ] {
        let record = format!(
            "[v1]\n'a 1.0.0 (git+file:///a#ff)' = ['a']\n'amphi-cli {VERSION} ({source})' = ['amphi']"
        );
        write(root.path().join(".crates.toml"), &record);
        let here = tempfile::tempdir().unwrap();
        run(&program, here.path(), &["it"]).unwrap();
        assert_eq!(manifest(here.path().join("it"))["dependencies"]["amphi"], dependency);
        workspace_root(&here.path().join("it"));
    }
}

#[test]
fn flags_say_where_amphi_is() {
    let here = tempfile::tempdir().unwrap();
    let here = here.path();
    let dependency = |name: &str, flags: &[&str]| {
        new(here, &[&[name], flags].concat())
            .map(|_| manifest(here.join(name))["dependencies"]["amphi"].clone())
    };
    let (url, library) = ("https://git.test/amphi", format!("{CHECKOUT}/crates/amphi"));
    assert_eq!(dependency("a", &["--git", url]), Ok(json!({"git": url})));
    assert_eq!(dependency("b", &["--git", url, "--rev=v1"]), Ok(json!({"git": url, "rev": "v1"})));
    assert_eq!(dependency("c", &["--path", CHECKOUT]), Ok(by_path(&library)));
    assert_eq!(dependency("d", &["--path", &library]), Ok(by_path(&library)));
    for (flags, why) in [
        (&["--path", "a"][..], "neither a checkout of amphi nor its package"),
        (&["--path", "nowhere"], "nowhere"),
        (&["--git", "git@git.test:amphi"], "--git"),
        (&["--rev", "v1"], "--git"),
        (&["--git", url, "--path", CHECKOUT], "cannot be used with"),
    ] {
        let error = dependency("e", flags).unwrap_err();
        assert!(error.contains(why) && !here.join("e").exists(), "{error}");
    }
}

#[test]
fn an_unpacked_package_gets_its_macros_from_beside_it() {
    let here = tempfile::Builder::new().prefix("it's é ").tempdir().unwrap();
    let here = here.path();
    let library = unpack(here, "amphi");
    let error = new(here, &["it", "--path", &library]).unwrap_err();
    assert!(error.contains(&format!("unpack amphi-macros-{VERSION}.crate")), "{error}");

    let macros = unpack(here, "amphi-macros");
    new(here, &["it", "--path", &library]).unwrap();
    let written = manifest(here.join("it"));
    assert_eq!(written["dependencies"]["amphi"], by_path(here.join(&library)));
    assert_eq!(written["patch"]["crates-io"]["amphi-macros"], by_path(here.join(macros)));

    // Cargo would ignore a member's patch, so the error gives it for the root.
    let root = "[workspace]\nmembers = ['member']\n";
    write(here.join("Cargo.toml"), root);
    let error = new(here, &["member", "--path", &library]).unwrap_err();
    write(here.join("Cargo.toml"), &format!("{root}{}", error.split_once('\n').unwrap().1));
    new(here, &["member", "--path", &library]).unwrap();
    assert_eq!(manifest(here.join("member"))["patch"], Value::Null);
}

#[test]
fn the_last_part_of_a_path_is_the_name() {
    let here = tempfile::tempdir().unwrap();
    let here = here.path();
    fs::create_dir_all(here.join("cloned/.git")).unwrap();
    let absolute = here.join("far");
    for (from, words, folder, name) in [
        (".", &["servers/My_desk-2/"][..], "servers/My_desk-2", "My_desk-2"),
        (".", &[absolute.to_str().unwrap()], "far", "far"),
        ("servers", &["../up"], "up", "up"),
        ("cloned", &["."], "cloned", "cloned"),
        (".", &["my desk", "--name", "desk"], "my desk", "desk"),
    ] {
        new(&here.join(from), words).unwrap();
        assert_eq!(manifest(here.join(folder))["package"]["name"], name);
    }
}

#[test]
fn a_bad_name_is_refused_before_anything_is_written() {
    let here = tempfile::tempdir().unwrap();
    let long = "a".repeat(65);
    let malformed = ["2fast", "my desk", "a.b", "a\"b", "café", "_a", &long];
    let taken = ["amphi", "amphi-macros", "tokio", "test", "build", "CON", "lpt1"];
    for name in malformed.into_iter().chain(taken) {
        for words in [&[name][..], &["it", "--name", name]] {
            let error = new(here.path(), words).unwrap_err();
            assert!(error.contains("cannot name a project"), "{error}");
        }
    }
    assert!(new(here.path(), &[""]).is_err());
    assert_eq!(fs::read_dir(here.path()).unwrap().count(), 0);
}

#[test]
fn nothing_is_overwritten() {
    let here = tempfile::tempdir().unwrap();
    let here = here.path();
    write(here.join("used/notes"), "mine");
    assert!(new(here, &["used"]).unwrap_err().contains("is not empty"));
    for under_a_file in ["used/notes", "used/notes/it"] {
        assert!(new(here, &[under_a_file]).unwrap_err().contains("notes"));
    }
    assert_eq!(fs::read_dir(here.join("used")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(here.join("used/notes")).unwrap(), "mine");
}

#[test]
fn cargo_accepts_a_project_inside_a_workspace_and_still_accepts_that() {
    for (table, folder, joins) in [
        ("", "it", false),
        ("members = ['it']", "it", true),
        ("members = ['./crates/*/']", "crates/it", true),
        ("members = ['crates/*']", "servers/it", false),
        ("members = ['crates/*-server']", "crates/deep/it-server", false),
        ("members = ['crates/*']\nexclude = ['crates/it']", "crates/it", false),
        ("members = ['crates/it']\nexclude = ['crates']", "crates/it", true),
    ] {
        let root = tempfile::tempdir().unwrap();
        let (root, project) = (root.path(), root.path().join(folder));
        let text = format!("[package]\nname = 'root'\nedition = '2024'\n[workspace]\n{table}");
        write(root.join("Cargo.toml"), &text);
        write(root.join("src/lib.rs"), "");
        if let Some(sibling) = table.contains("*").then(|| root.join("crates/a-server")) {
            write(sibling.join("Cargo.toml"), "[package]\nname = 'a'\nedition = '2024'");
            write(sibling.join("src/lib.rs"), "");
        }
        let said = new(root, &[folder]).unwrap();
        assert!(said.contains(if joins { "It joins" } else { "It stays out" }), "{table}: {said}");
        assert_eq!(workspace_root(&project), by_path(if joins { root } else { &project }));
        assert_eq!(workspace_root(root), by_path(root));
        assert_eq!(fs::read_to_string(root.join("Cargo.toml")).unwrap(), text);
    }
}
