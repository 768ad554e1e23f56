//! Looks at 64 bytes at a time, with the widest instructions that the processor has, and copies
//! short runs without a call for each.

use fearless_simd::{Simd, prelude::*, u8x64};

pub(super) const BLOCK: usize = 64;

/// Runs a function that is generic over [`Simd`].
macro_rules! widest {
    ($function:ident($($argument:expr),*)) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), simd => $function(simd, $($argument),*))
    };
}

pub(super) use widest;

/// The block at `start`, with spaces past the end.
#[inline(always)]
pub(super) fn block<S: Simd>(simd: S, bytes: &[u8], start: usize) -> u8x64<S> {
    u8x64::load_array_ref(simd, window(bytes, start, &mut None))
}

/// The `N` bytes from `start` on. Near the end they are in `spare`, with spaces after them.
#[inline(always)]
pub(super) fn window<'a, const N: usize>(
    bytes: &'a [u8],
    start: usize,
    spare: &'a mut Option<[u8; N]>,
) -> &'a [u8; N] {
    let rest = bytes.get(start..).unwrap_or_default();
    rest.first_chunk().unwrap_or_else(|| {
        let padded = spare.insert([b' '; N]);
        padded[..rest.len()].copy_from_slice(rest);
        padded
    })
}

/// The place of each bit that is set.
#[inline(always)]
pub(super) fn places(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        place
    })
}

/// Finds, block by block, the bytes that a backslash escapes.
#[derive(Default)]
pub(super) struct Escapes {
    /// Whether the block before ended in the middle of an escape.
    carry: u64,
}

impl Escapes {
    /// The backslashes that escape, and what they escape.
    #[inline(always)]
    pub(super) fn next(&mut self, backslashes: u64) -> (u64, u64) {
        const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        let slashes = backslashes & !self.carry;
        // In a run of backslashes every other one escapes. The subtraction runs through each run
        // and flips it if it starts on an even bit, which marks those and what the last escapes.
        let marks = ((slashes << 1) | ODD).wrapping_sub(slashes) ^ ODD;
        let (escaping, escaped) = (marks & slashes, marks ^ (slashes | self.carry));
        self.carry = escaping >> 63;
        (escaping, escaped)
    }
}

const STAGED: usize = 2048;
pub(super) const ROOM: usize = STAGED + BLOCK;

/// Output on its way. Each write has a fixed size, of which only a part is kept.
pub(super) struct Stage<'a> {
    /// Borrowed, so that the length can stay in a register.
    room: &'a mut [u8; ROOM],
    length: usize,
}

impl<'a> Stage<'a> {
    #[inline(always)]
    pub(super) fn new(room: &'a mut [u8; ROOM]) -> Self {
        Self { room, length: 0 }
    }

    #[inline(always)]
    pub(super) fn push<const N: usize>(&mut self, bytes: &[u8; N], kept: usize) {
        self.room[self.length % STAGED..][..N].copy_from_slice(bytes);
        self.length += kept;
    }

    #[inline(always)]
    pub(super) fn push_char(&mut self, character: char) {
        self.length += character.encode_utf8(&mut self.room[self.length % STAGED..][..4]).len();
    }

    /// Adds the bytes from `from` to `to`, within the first block of `window`.
    #[inline(always)]
    pub(super) fn copy(&mut self, window: &[u8; 2 * BLOCK], from: usize, to: usize) {
        if let Some(run) = window[from % BLOCK..].first_chunk::<BLOCK>() {
            self.push(run, to - from);
        }
    }

    /// Whether one more block might not fit, were each of its bytes to grow sixfold.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.length >= STAGED - 6 * BLOCK
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> &[u8] {
        &self.room[..std::mem::take(&mut self.length)]
    }
}
