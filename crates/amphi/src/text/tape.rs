//! An index of where each value of a JSON text is.

use std::{borrow::Cow, ops::Range};

use super::{Fault, Scanner, scanner::Visitor, strings::unescaped};

/// No value that is checked or read nests deeper.
const MAX_DEPTH: usize = 256;

pub(crate) struct Tape<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    /// How many tokens it may have.
    limit: usize,
}

/// One value or member name. Those inside it follow it.
#[derive(Clone, Copy, Default)]
struct Token {
    start: u32,
    end: u32,
    /// How many tokens it takes, its own included.
    size: u32,
    /// How many members or items it has. For a string, 0 if it is known to have no escapes.
    length: u32,
}

/// One value on a [`Tape`].
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    tape: &'a Tape<'a>,
    index: usize,
}

impl<'a> Tape<'a> {
    pub(crate) fn new(text: &'a str) -> Result<Self, Fault> {
        Self::bounded(text, MAX_DEPTH, usize::MAX)
    }

    pub(crate) fn bounded(text: &'a str, depth: usize, limit: usize) -> Result<Self, Fault> {
        u32::try_from(text.len()).map_err(|_| Fault::Limit)?;
        let tokens = Vec::with_capacity((text.len() / 6).clamp(16, 4096));
        let (mut scanner, mut tape) = (Scanner::new(text, depth), Self { text, tokens, limit });
        scanner.visit(&mut tape)?;
        scanner.end().map(|()| tape)
    }

    /// `text` is one JSON string.
    pub(crate) fn of_string(text: &'a str) -> Self {
        Self { text, tokens: vec![Token::new(0..text.len(), 1, 1)], limit: 1 }
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node { tape: self, index: 0 }
    }

    #[inline(always)]
    fn add(&mut self, token: Token) -> Result<(), Fault> {
        self.tokens.push(token);
        if self.tokens.len() > self.limit { Err(Fault::Limit) } else { Ok(()) }
    }
}

impl Visitor for Tape<'_> {
    #[inline(always)]
    fn open(&mut self) -> Result<usize, Fault> {
        self.add(Token::default()).map(|()| self.tokens.len() - 1)
    }

    #[inline(always)]
    fn close(&mut self, opened: usize, place: Range<usize>, parts: usize) {
        self.tokens[opened] = Token::new(place, self.tokens.len() - opened, parts);
    }

    #[inline(always)]
    fn leaf(&mut self, place: Range<usize>, escaped: bool) -> Result<(), Fault> {
        self.add(Token::new(place, 1, escaped.into()))
    }
}

impl Token {
    #[inline(always)]
    fn new(Range { start, end }: Range<usize>, size: usize, length: usize) -> Self {
        Self { start: start as u32, end: end as u32, size: size as u32, length: length as u32 }
    }
}

impl<'a> Node<'a> {
    /// Its JSON text.
    #[inline(always)]
    pub(crate) fn raw(self) -> &'a str {
        &self.tape.text[self.token().start as usize..self.token().end as usize]
    }

    /// Its first byte, which tells its type.
    #[inline(always)]
    pub(crate) fn first(self) -> u8 {
        self.tape.text.as_bytes()[self.token().start as usize]
    }

    /// Its content, if it is a string.
    #[inline(always)]
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        if self.first() == b'"' { Some(self.content()) } else { None }
    }

    /// How many members or items it has.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.token().length as usize
    }

    /// The items of an array; for an object, each name and then its value.
    #[inline(always)]
    pub(crate) fn children(self) -> Children<'a> {
        let end = self.index + self.token().size as usize;
        Children { next: Self { index: self.index + 1, ..self }, end }
    }

    /// Of a value that is known to be a string.
    #[inline(always)]
    fn content(self) -> Cow<'a, str> {
        let Token { start, end, length, .. } = *self.token();
        let inner = &self.tape.text[start as usize + 1..end as usize - 1];
        match length {
            0 => Cow::Borrowed(inner),
            _ => Cow::Owned(unescaped(inner).unwrap_or_default()),
        }
    }

    #[inline(always)]
    fn token(self) -> &'a Token {
        &self.tape.tokens[self.index]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Children<'a> {
    next: Node<'a>,
    end: usize,
}

impl<'a> Children<'a> {
    /// The next member of an object.
    #[inline(always)]
    pub(crate) fn member(&mut self) -> Option<(Cow<'a, str>, Node<'a>)> {
        let name = self.next;
        self.next.index += 1;
        let value = self.next()?;
        Some((name.content(), value))
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Node<'a>> {
        let node = Some(self.next).filter(|next| next.index < self.end)?;
        self.next.index += node.token().size as usize;
        Some(node)
    }
}
