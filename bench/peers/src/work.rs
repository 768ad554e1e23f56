//! What the handlers of `rmcp-work` and of amphi's `work-server` do, so that both do the same.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Order {
    #[schemars(length(min = 1, max = 80))]
    pub customer: String,
    #[schemars(length(min = 1, max = 1000))]
    pub lines: Vec<Line>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Line {
    #[schemars(pattern("^[A-Z]{3}-[0-9]{4,8}$"))]
    pub sku: String,
    #[schemars(range(min = 1, max = 1000))]
    pub quantity: u32,
    #[schemars(range(min = 0))]
    pub price: f64,
    pub speed: Speed,
    #[schemars(length(max = 8), inner(length(max = 24)))]
    pub tags: Vec<String>,
    pub to: Address,
    pub note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Speed {
    Standard,
    Express,
    Overnight,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Address {
    #[schemars(length(max = 120))]
    pub street: String,
    #[schemars(length(max = 60))]
    pub city: String,
    #[schemars(pattern("^[A-Z]{2}$"))]
    pub country: String,
}

impl Order {
    /// Uses every field, so that none can go unread.
    pub fn receipt(&self) -> String {
        let cost = |line: &Line| {
            let Address { street, city, country } = &line.to;
            let words = [&line.sku, street, city, country].into_iter().chain(&line.tags);
            let label: usize = words.chain(&line.note).map(String::len).sum();
            let rush = if matches!(line.speed, Speed::Standard) { 0.0 } else { 5.0 };
            f64::from(line.quantity) * line.price + rush + label as f64 / 100.0
        };
        format!("{} owes {:.2}", self.customer, self.lines.iter().map(cost).sum::<f64>())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Count {
    pub count: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub rows: Vec<Build>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Build {
    pub id: u64,
    pub branch: String,
    pub author: String,
    pub passed: bool,
    pub seconds: f64,
    pub labels: Vec<String>,
    pub failure: Option<String>,
}

static BUILDS: LazyLock<Vec<Build>> = LazyLock::new(|| {
    let build = |id: u64| Build {
        id: 880_000 + id * 7,
        branch: format!("feature/ticket-{}", id * 37 % 911),
        author: ["ci", "release-bot", "renovate"][id as usize % 3].into(),
        passed: !id.is_multiple_of(5),
        seconds: (id * 7919 % 90_000) as f64 / 100.0,
        labels: ["linux", "x86_64", "nightly"].map(String::from)[..id as usize % 4].into(),
        failure: id.is_multiple_of(5).then(|| format!("step \"test {id}\" exited with 101")),
    };
    (0..10_000).map(build).collect()
});

/// A [`Report`] that borrows its rows.
#[derive(Serialize, JsonSchema)]
pub struct Builds {
    rows: &'static [Build],
}

pub fn builds(count: usize) -> Builds {
    Builds { rows: &BUILDS[..count.min(BUILDS.len())] }
}

/// Bytes with no pattern, like those of a compressed picture.
pub fn picture(count: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let states = std::iter::successors(Some(1_u64), |it| {
            Some(it.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
        });
        states.take(1 << 21).map(|state| (state >> 56) as u8).collect()
    });
    &BYTES[..count.min(BYTES.len())]
}

#[derive(Deserialize, JsonSchema)]
pub struct Review {
    pub language: String,
    pub code: String,
}

impl Review {
    pub fn request(&self) -> String {
        format!("Review this {} code for faults:\n\n{}", self.language, self.code)
    }
}

/// Of `count` names, those that start with `typed`.
pub fn languages(count: usize, typed: &str) -> impl Iterator<Item = &'static str> {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        (0..1000).map(|at| format!("{}-{at}", ["rust", "ruby", "go", "perl"][at % 4])).collect()
    });
    NAMES.iter().take(count).map(String::as_str).filter(move |name| name.starts_with(typed))
}

/// The name of one of many tools, which repeat the definitions in `tools.json`.
pub fn tool_name(name: &str, index: usize) -> String {
    format!("{name}_{}", index / 100)
}

pub fn template(index: usize) -> String {
    format!("db://main/table{index}/{{row}}")
}

pub fn row(table: &str, row: &str) -> String {
    format!("row {row} of {table}")
}

/// The fastest engine that the `base64` crate has.
pub fn base64() -> impl base64::Engine {
    std::cfg_select! {
        any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")) => {
            base64::engine::Simd::standard(base64::engine::general_purpose::PAD)
        }
        _ => base64::prelude::BASE64_STANDARD,
    }
}
