//! One spelling for all that differ only in white space, escapes and the order of members.

use super::Node;

impl Node<'_> {
    /// Appends that spelling. `number` writes a number, given its digits.
    pub(crate) fn canonical(self, out: &mut Vec<u8>, number: fn(&str, &mut Vec<u8>)) {
        let mut children = self.children();
        match (self.first(), self.string()) {
            (_, Some(content)) => return text(&content, out),
            (b'{', _) => {
                let mut members: Vec<_> = std::iter::from_fn(|| children.member()).collect();
                members.sort_by(|a, b| a.0.cmp(&b.0));
                out.push(b'{');
                for (name, value) in members {
                    text(&name, out);
                    value.canonical(out, number);
                }
            }
            (b'[', _) => {
                out.push(b'[');
                children.for_each(|item| item.canonical(out, number));
            }
            (b't' | b'f' | b'n', _) => out.extend_from_slice(self.raw().as_bytes()),
            _ => number(self.raw(), out),
        }
        out.push(b';');
    }
}

fn text(content: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(&(content.len() as u64).to_le_bytes());
    out.extend_from_slice(content.as_bytes());
}
