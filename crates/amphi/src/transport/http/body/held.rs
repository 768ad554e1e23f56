//! Bounds the large request bodies that calls in progress keep in memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;

use crate::model::{Error, ErrorKind, Result};

/// A body up to this size is never refused: the limit on calls bounds those.
pub(in crate::transport::http) const SMALL: usize = 64 * 1024;

pub(in crate::transport::http) struct Held {
    size: Arc<AtomicUsize>,
    limit: usize,
}

impl Held {
    pub(in crate::transport::http) fn new(limit: usize) -> Self {
        Self { size: Arc::default(), limit }
    }

    /// `body`, counted for as long as any part of it is kept.
    pub(in crate::transport::http) fn admit(&self, body: Bytes) -> Result<Bytes> {
        if body.len() <= SMALL {
            return Ok(body);
        }
        let before = self.size.fetch_add(body.len(), Ordering::Relaxed);
        let counted = Counted(body, self.size.clone());
        if before < self.limit {
            return Ok(Bytes::from_owner(counted));
        }
        let limit = self.limit;
        let why = format!(
            "The server holds its limit of {limit} bytes of large requests; try again shortly"
        );
        Err(Error::new(ErrorKind::Overloaded, why).passing())
    }
}

struct Counted(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
