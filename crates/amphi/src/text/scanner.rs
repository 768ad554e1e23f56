//! Walks JSON text, checking it as it goes.

use std::{borrow::Cow, ops::Range};

use super::strings::{self, unquote};

/// Why text cannot be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Syntax,
    /// It nests too deep, or has too many parts.
    Limit,
    /// A member that must be unambiguous is there twice.
    Repeated,
}

type Result<T> = std::result::Result<T, Fault>;

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// How many more levels may be opened.
    depth: usize,
}

/// Is told of each value and member name that a scanner passes over.
pub(super) trait Visitor {
    /// An object or an array starts. What this gives is handed back at its end.
    fn open(&mut self) -> Result<usize> {
        Ok(0)
    }

    fn close(&mut self, _opened: usize, _place: Range<usize>, _parts: usize) {}

    /// Anything else. Only a string can have escapes.
    fn leaf(&mut self, _place: Range<usize>, _escaped: bool) -> Result<()> {
        Ok(())
    }
}

impl Visitor for () {}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str, depth: usize) -> Self {
        Self { text, at: 0, depth }
    }

    /// The first byte of what comes next, past any white space.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    pub(crate) fn end(&mut self) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(Fault::Syntax))
    }

    /// Passes over one value, and gives its text.
    pub(crate) fn value(&mut self) -> Result<&'a str> {
        let (_, start) = (self.peek(), self.at);
        self.visit(&mut ())?;
        Ok(&self.text[start..self.at])
    }

    /// Passes over one value.
    #[inline(always)]
    pub(super) fn visit(&mut self, visitor: &mut impl Visitor) -> Result<()> {
        let (first, start, mut escaped) = (self.peek(), self.at, false);
        match first.ok_or(Fault::Syntax)? {
            b'"' => escaped = self.string()?,
            b'{' | b'[' => {
                self.at = Self::container(self.text, self.at, self.depth, visitor)?;
                return Ok(());
            }
            b't' => self.word("true")?,
            b'f' => self.word("false")?,
            b'n' => self.word("null")?,
            _ => self.number()?,
        }
        visitor.leaf(start..self.at, escaped)
    }

    /// Gives the end of the object or array at `start`. With a scanner of its own, the place stays
    /// in a register.
    #[inline(never)]
    fn container(
        text: &'a str,
        start: usize,
        depth: usize,
        visitor: &mut impl Visitor,
    ) -> Result<usize> {
        let (mut scanner, opened, mut parts) =
            (Self { text, at: start, depth }, visitor.open()?, 0);
        let is_object = scanner.byte() == Some(b'{');
        let mut more = scanner.enter(if is_object { b"{}" } else { b"[]" })?;
        while more {
            if is_object {
                let (name, escaped) = scanner.name()?;
                visitor.leaf(name, escaped)?;
            }
            scanner.visit(visitor)?;
            parts += 1;
            more = scanner.go_on(if is_object { b'}' } else { b']' })?;
        }
        visitor.close(opened, start..scanner.at, parts);
        Ok(scanner.at)
    }

    /// Passes over an object. `member` gets each name, and must pass over its value.
    #[inline(always)]
    pub(crate) fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result<()>,
    ) -> Result<()> {
        let mut more = self.enter(b"{}")?;
        while more {
            let name = match self.name()? {
                (name, false) => self.text[name.start + 1..name.end - 1].into(),
                (name, true) => unquote(&self.text[name]).ok_or(Fault::Syntax)?,
            };
            member(self, name)?;
            more = self.go_on(b'}')?;
        }
        Ok(())
    }

    /// Passes over an array. `item` must pass over one value.
    #[inline(always)]
    pub(crate) fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut more = self.enter(b"[]")?;
        while more {
            item(self)?;
            more = self.go_on(b']')?;
        }
        Ok(())
    }

    /// Opens an object or an array, and says whether it has any part. If not, it is closed.
    #[inline(always)]
    fn enter(&mut self, &[open, close]: &[u8; 2]) -> Result<bool> {
        self.expect(open)?;
        let inside = self.depth.checked_sub(1).ok_or(Fault::Limit)?;
        let more = !self.take(close);
        self.depth = if more { inside } else { self.depth };
        Ok(more)
    }

    /// After a part, says whether there is another.
    #[inline(always)]
    fn go_on(&mut self, close: u8) -> Result<bool> {
        if self.take(b',') {
            return Ok(true);
        }
        self.depth += 1;
        self.expect(close).map(|()| false)
    }

    /// Passes over a member's name and its colon. Gives its place, and whether it has escapes.
    #[inline(always)]
    fn name(&mut self) -> Result<(Range<usize>, bool)> {
        let (_, start) = (self.peek().filter(|it| *it == b'"').ok_or(Fault::Syntax)?, self.at);
        let (escaped, name) = (self.string()?, start..self.at);
        self.expect(b':').map(|()| (name, escaped))
    }

    /// Passes over the string that starts here, and says whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool> {
        let (end, escaped) =
            strings::end(self.text.as_bytes(), self.at + 1).ok_or(Fault::Syntax)?;
        self.at = end + 1;
        Ok(escaped)
    }

    #[inline(always)]
    fn number(&mut self) -> Result<()> {
        self.skip(b"-");
        if !self.skip(b"0") {
            self.digits()?;
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<()> {
        let start = self.at;
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(Fault::Syntax) }
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Result<()> {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += word.len();
        if found { Ok(()) } else { Err(Fault::Syntax) }
    }

    #[inline(always)]
    fn skip<const N: usize>(&mut self, any_of: &[u8; N]) -> bool {
        let found = any_of.iter().any(|byte| Some(*byte) == self.byte());
        if found {
            self.at += 1;
        }
        found
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        self.peek();
        self.skip(&[byte])
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if !self.skip(&[byte]) && !self.take(byte) {
            return Err(Fault::Syntax);
        }
        Ok(())
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }
}
