//! What the fuzz targets share.

mod endpoint;
mod tree;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

pub use endpoint::{Endpoint, MODERN, Reply, described, request};
use tokio::runtime::{Builder, Runtime};
pub use tree::{Tree, Unread, depth};

/// Runs `future` on the one runtime that all inputs share.
pub fn run<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(future)
}

/// A number that looks random, and is the same when an input is replayed.
pub fn dice(input: impl Hash) -> usize {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    hasher.finish() as usize
}
