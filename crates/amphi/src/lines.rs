//! Splits a stream of bytes into lines of a bounded length.

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_SIZE: usize = 64 * 1024;

pub(crate) struct Lines<R> {
    reader: R,
    limit: usize,
    /// Whole lines that have been read.
    ready: Bytes,
    /// The start of the line after them.
    partial: BytesMut,
    /// The rest of a line that was too long is still to come.
    skipping: bool,
}

/// A line was longer than the limit, and has been skipped.
pub(crate) struct TooLong;

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, ready: Bytes::new(), partial: BytesMut::new(), skipping: false }
    }

    /// The next line that is not blank; `None` at the end of the input.
    pub(crate) async fn next(&mut self) -> std::io::Result<Option<Result<Bytes, TooLong>>> {
        loop {
            while !self.ready.is_empty() {
                let end = memchr::memchr(b'\n', &self.ready).map_or(self.ready.len(), |at| at + 1);
                let line = self.ready.split_to(end);
                let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
                if !std::mem::take(&mut self.skipping) && !text.is_empty() {
                    return Ok(Some(if text.len() > self.limit { Err(TooLong) } else { Ok(line) }));
                }
            }
            // Room is left for a byte-order mark and a carriage return.
            if self.skipping || self.partial.len() > self.limit.saturating_add(4) {
                self.partial = BytesMut::new();
                if !std::mem::replace(&mut self.skipping, true) {
                    return Ok(Some(Err(TooLong)));
                }
            }
            let known = self.partial.len();
            if self.partial.capacity() - known < READ_SIZE / 4 {
                self.partial.reserve(READ_SIZE);
            }
            let whole = match self.reader.read_buf(&mut self.partial).await? {
                0 if known == 0 => return Ok(None),
                0 => known,
                _ => memchr::memrchr(b'\n', &self.partial[known..]).map_or(0, |at| known + at + 1),
            };
            // Even an empty part would share the buffer, which then could only grow by a copy.
            self.ready = match whole {
                0 => Bytes::new(),
                _ => self.partial.split_to(whole).freeze(),
            };
        }
    }
}
