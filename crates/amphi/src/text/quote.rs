//! Writes JSON strings.

use fearless_simd::{Simd, prelude::*};

use super::{
    blocks::{BLOCK, ROOM, Stage, block, places, widest, window},
    strings::{SHORT, plain_end, special},
};

/// The escape of each ASCII character. A short one is followed by zeros.
const ESCAPED: [[u8; 8]; 128] = {
    let (mut table, mut index, digits) = ([*b"\\u0000\0\0"; 128], 0, b"0123456789abcdef");
    while index < 128 {
        (table[index][4], table[index][5]) = (digits[index >> 4], digits[index & 15]);
        index += 1;
    }
    while index < 128 + SHORT.len() {
        let (letter, character) = SHORT[index - 128];
        table[character as usize] = [b'\\', letter, 0, 0, 0, 0, 0, 0];
        index += 1;
    }
    table
};

/// Appends `text` as a JSON string.
#[inline]
pub(crate) fn quote(text: &str, out: &mut Vec<u8>) {
    #[inline(never)]
    fn escaped(rest: &[u8], out: &mut Vec<u8>) {
        widest!(escape(rest, out));
    }
    // Room for some escapes, and for what follows the string.
    out.reserve(text.len() + text.len() / 8 + 192);
    out.push(b'"');
    let (plain, rest) = text.as_bytes().split_at(plain_end(text.as_bytes(), 0));
    out.extend_from_slice(plain);
    if !rest.is_empty() {
        escaped(rest, out);
    }
    out.push(b'"');
}

#[inline(always)]
fn escape<S: Simd>(simd: S, bytes: &[u8], out: &mut Vec<u8>) {
    let mut room = [0; ROOM];
    let (mut stage, mut spare) = (Stage::new(&mut room), None);
    for start in (0..bytes.len()).step_by(BLOCK) {
        let (window, mut done) = (window::<{ 2 * BLOCK }>(bytes, start, &mut spare), 0);
        for at in places(special!(block(simd, window, 0))) {
            stage.copy(window, done, at);
            match &ESCAPED[usize::from(window[at] & 0x7f)] {
                long @ [_, b'u', ..] => {
                    std::hint::cold_path();
                    stage.push(long, 6);
                }
                &[slash, letter, ..] => stage.push(&[slash, letter], 2),
            }
            done = at + 1;
        }
        stage.copy(window, done, (bytes.len() - start).min(BLOCK));
        if stage.is_full() {
            out.extend_from_slice(stage.take());
        }
    }
    out.extend_from_slice(stage.take());
}

/// The place, length and escape of each Unicode line separator in `text`.
pub(crate) fn separators(text: &[u8]) -> impl Iterator<Item = (usize, usize, &'static str)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let at = widest!(separator(text, from))?;
        from = at + 1;
        Some(match text[at..] {
            [0xc2, ..] => (at, 2, "\\u0085"),
            [_, _, 0xa8, ..] => (at, 3, "\\u2028"),
            _ => (at, 3, "\\u2029"),
        })
    })
}

#[inline(always)]
fn separator<S: Simd>(simd: S, text: &[u8], from: usize) -> Option<usize> {
    for start in (from..text.len()).step_by(BLOCK) {
        let first = block(simd, text, start);
        let (pair, triple) = (first.simd_eq(0xc2), first.simd_eq(0xe2));
        if (pair | triple).any_true() {
            let (second, third) = (block(simd, text, start + 1), block(simd, text, start + 2));
            let found = (pair & second.simd_eq(0x85))
                | (triple & second.simd_eq(0x80) & (third | 1).simd_eq(0xa9));
            if let Some(at) = places(found.to_bitmask()).next() {
                return Some(start + at);
            }
        }
    }
    None
}
