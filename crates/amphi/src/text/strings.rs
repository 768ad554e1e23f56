//! JSON strings: finding their end, and reading them.

use std::borrow::Cow;

use fearless_simd::{Level, Simd, dispatch, prelude::*, u8x16, u8x64};

use super::blocks::{BLOCK, Escapes, ROOM, Stage, block, places, widest, window};

/// One bit for each byte that a string cannot hold as it is.
macro_rules! special {
    ($bytes:expr) => {{
        let bytes = $bytes;
        (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_le(0x1f)).to_bitmask()
    }};
}

pub(super) use special;

/// Each short escape's letter, and what it stands for.
pub(super) const SHORT: [(u8, u8); 7] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'b', 8), (b'f', 12), (b'n', 10), (b'r', 13), (b't', 9)];

/// By the escape's letter.
const UNESCAPED: [u8; 256] = {
    let (mut table, mut index) = ([b'/'; 256], 0);
    while index < SHORT.len() {
        table[SHORT[index].0 as usize] = SHORT[index].1;
        index += 1;
    }
    table
};

/// Where the first byte from `at` on is that needs an escape, or else the end.
#[inline(always)]
pub(super) fn plain_end(bytes: &[u8], mut at: usize) -> usize {
    // Most strings end too soon for it to pay to ask what the processor has.
    let long = at + BLOCK;
    while let Some(lane) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match dispatch!(Level::baseline(), simd => special!(u8x16::load_array_ref(simd, lane))) {
            0 if at == long => return long_plain_end(bytes, at),
            0 => at += lane.len(),
            found => return at + found.trailing_zeros() as usize,
        }
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        at += 1;
    }
    at
}

#[inline(never)]
fn long_plain_end(bytes: &[u8], from: usize) -> usize {
    dispatch!(Level::new(), simd => {
        let mut start = from;
        while start < bytes.len() {
            match special!(block(simd, bytes, start)) {
                0 => start += BLOCK,
                found => return start + found.trailing_zeros() as usize,
            }
        }
        bytes.len()
    })
}

/// The place of the quote that ends the string whose content starts at `start`, and whether the
/// string has escapes. `None` if it is malformed.
#[inline(always)]
pub(super) fn end(bytes: &[u8], start: usize) -> Option<(usize, bool)> {
    #[inline(never)]
    fn escaped(bytes: &[u8], at: usize) -> Option<usize> {
        widest!(escaped_end(bytes, at))
    }
    let at = plain_end(bytes, start);
    match bytes.get(at)? {
        b'"' => Some((at, false)),
        _ => Some((escaped(bytes, at)?, true)),
    }
}

#[inline(always)]
fn escaped_end<S: Simd>(simd: S, bytes: &[u8], from: usize) -> Option<usize> {
    // Where the block before left hexadecimal digits to come.
    let (mut escapes, mut digits_due) = (Escapes::default(), 0_u64);
    for start in (from..bytes.len()).step_by(BLOCK) {
        let block = block(simd, bytes, start);
        let (slashes, quotes) = (any_of(block, b"\\"), any_of(block, b"\""));
        let (_, escaped) = escapes.next(slashes);
        let (end, mut wrong) = (quotes & !escaped, block.simd_le(0x1f).to_bitmask());
        let rare = escaped & !(slashes | quotes | any_of(block, b"n"));
        if rare | digits_due != 0 {
            let hex = (block - b'0').simd_le(9) | ((block | 0x20) - b'a').simd_le(5);
            let units = rare & any_of(block, b"u");
            let due = (1..=4).fold(u128::from(digits_due), |due, by| due | u128::from(units) << by);
            wrong |= (rare & !units & !any_of(block, b"trbf/")) | (due as u64 & !hex.to_bitmask());
            digits_due = (due >> 64) as u64;
        }
        if let Some(at) = places(end | wrong).next() {
            return (wrong >> at & 1 == 0).then_some(start + at);
        }
    }
    None
}

#[inline(always)]
fn any_of<S: Simd, const N: usize>(block: u8x64<S>, bytes: &[u8; N]) -> u64 {
    let mut found = block.simd_eq(bytes[0]);
    for byte in &bytes[1..] {
        found |= block.simd_eq(*byte);
    }
    found.to_bitmask()
}

/// The content of `raw`, a well-formed JSON value, if it is a string. Half of a surrogate pair,
/// which JavaScript leaves when it cuts a string, becomes U+FFFD.
#[inline]
pub(crate) fn unquote(raw: &str) -> Option<Cow<'_, str>> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    match plain_end(raw.as_bytes(), 1) > inner.len() {
        true => Some(inner.into()),
        false => unescaped(inner).map(Cow::Owned),
    }
}

/// What the text between a string's quotes stands for.
#[inline(never)]
pub(super) fn unescaped(inner: &str) -> Option<String> {
    widest!(unescape(inner))
}

#[inline(always)]
fn unescape<S: Simd>(simd: S, inner: &str) -> Option<String> {
    let (bytes, mut text, mut room) =
        (inner.as_bytes(), String::with_capacity(inner.len()), [0; ROOM]);
    let (mut stage, mut escapes, mut spare) = (Stage::new(&mut room), Escapes::default(), None);
    // How far into the block the text has been read. An escape can reach beyond the one before.
    let mut done = 0;
    for start in (0..bytes.len()).step_by(BLOCK) {
        let window = window::<{ 2 * BLOCK }>(bytes, start, &mut spare);
        for at in places(escapes.next(any_of(block(simd, window, 0), b"\\")).0) {
            // The second half of a pair was read with the first.
            if at < done {
                continue;
            }
            stage.copy(window, done, at);
            done = at
                + match window[at + 1] {
                    b'u' => {
                        let character = character(&window[at..]);
                        stage.push_char(character);
                        6 * character.len_utf16()
                    }
                    letter => {
                        stage.push(&[UNESCAPED[usize::from(letter)]], 1);
                        2
                    }
                };
        }
        let end = (bytes.len() - start).min(BLOCK).max(done);
        stage.copy(window, done, end);
        done = end.saturating_sub(BLOCK);
        if stage.is_full() || start + BLOCK >= bytes.len() {
            while !inner.is_char_boundary((start + BLOCK + done).min(bytes.len())) {
                stage.push(&[window[BLOCK + done]], 1);
                done += 1;
            }
            text.push_str(simdutf8::basic::from_utf8(stage.take()).ok()?);
        }
    }
    Some(text)
}

/// What the `\u` escape at the start of `text`, or the pair of them, stands for.
#[inline(always)]
fn character(text: &[u8]) -> char {
    let unit = |at: usize| {
        let digits = u32::from_be_bytes(*text.get(at + 2..)?.first_chunk()?);
        // Letters have the bit 0x40, and their low half is nine less than their value.
        let values = (digits & 0x0f0f_0f0f) + 9 * (digits >> 6 & 0x0101_0101);
        let pairs = (values | values >> 4) & 0x00ff_00ff;
        Some((pairs | pairs >> 8) & 0xffff)
    };
    let point = match unit(0) {
        Some(high @ 0xd800..0xdc00) if text.get(6..8) == Some(b"\\u") => unit(6)
            .filter(|low| (0xdc00..0xe000).contains(low))
            .map(|low| 0x1_0000 + ((high - 0xd800) << 10) + (low - 0xdc00)),
        point => point,
    };
    point.and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER)
}
