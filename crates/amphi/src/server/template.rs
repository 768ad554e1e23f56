//! Matches URIs against RFC 6570 templates, of all four levels, in time linear in the URI.

use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::model::Json;

/// No URI that a template should match is longer.
pub(super) const MAX_URI: usize = 64 * 1024;

pub(super) struct Template {
    /// The text before, between and after the expressions.
    fixed: Vec<String>,
    expressions: Vec<Expression>,
    /// Has one group for each expression. Compiled when a URI first has the prefix.
    pattern: String,
    regex: OnceLock<Option<Regex>>,
}

struct Expression {
    operator: Option<char>,
    variables: Vec<Variable>,
}

struct Variable {
    name: String,
    explode: bool,
    max_length: Option<usize>,
}

impl Template {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.split('{');
        let prefix = parts.next().unwrap_or_default();
        let (mut pattern, mut fixed) = (String::from("(?s)^"), vec![prefix]);
        let mut expressions: Vec<Expression> = Vec::new();
        for part in parts {
            let (inner, after) =
                part.split_once('}').ok_or("a `{` in its template is not closed")?;
            let expression = Expression::parse(inner)?;
            // Parameters come in any order, so `{?a}{&b}` is read as `{?a,b}`.
            match expressions.last_mut().filter(|_| fixed.last() == Some(&"")) {
                Some(last) if expression.operator == Some('&') && last.is_query() => {
                    last.variables.extend(expression.variables);
                }
                _ => {
                    pattern += &expression.pattern();
                    expressions.push(expression);
                }
            }
            pattern += &regex::escape(after);
            fixed.push(after);
        }
        if fixed.iter().any(|text| text.contains('}')) {
            return Err("a `}` in its template closes nothing".into());
        }
        let fixed = fixed.into_iter().map(String::from).collect();
        Ok(Self { fixed, expressions, pattern: pattern + "$", regex: OnceLock::new() })
    }

    /// The pieces of text that every matching URI has.
    pub(super) fn fixed(&self) -> impl Iterator<Item = &str> {
        self.fixed.iter().map(String::as_str).filter(|piece| !piece.is_empty())
    }

    pub(super) fn fixed_length(&self) -> usize {
        self.fixed().map(str::len).sum()
    }

    pub(super) fn has_variable(&self, name: &str) -> bool {
        self.expressions.iter().flat_map(|it| &it.variables).any(|variable| variable.name == name)
    }

    /// An object of the variables that `uri` gives: strings, and arrays for exploded ones.
    pub(super) fn matches(&self, uri: &str) -> Option<Json> {
        let rest = uri.strip_prefix(self.fixed.first()?).filter(|_| uri.len() <= MAX_URI)?;
        let groups =
            self.regex.get_or_init(|| Regex::new(&self.pattern).ok()).as_ref()?.captures(rest)?;
        let mut found = Vec::new();
        for (expression, group) in self.expressions.iter().zip(groups.iter().skip(1)) {
            if let Some(group) = group {
                expression.read(group.as_str(), &mut found)?;
            }
        }
        Some(Json::object(found))
    }
}

impl Expression {
    fn parse(text: &str) -> Result<Self, String> {
        let operator = text.chars().next().filter(|first| "+#./;?&".contains(*first));
        let variables = text[operator.map_or(0, char::len_utf8)..].split(',').map(|spec| {
            let (spec, explode) = spec.strip_suffix('*').map_or((spec, false), |spec| (spec, true));
            let (name, length) = spec.split_once(':').map_or((spec, None), |(a, b)| (a, Some(b)));
            let max_length = length.map(|length| length.parse().ok().filter(|_| !explode));
            let is_name = |it: char| it.is_ascii_alphanumeric() || "_.%-".contains(it);
            if name.is_empty() || !name.chars().all(is_name) || max_length == Some(None) {
                return Err(format!("`{{{text}}}` is not an RFC 6570 expression"));
            }
            Ok(Variable { name: name.into(), explode, max_length: max_length.flatten() })
        });
        Ok(Self { operator, variables: variables.collect::<Result<_, _>>()? })
    }

    fn is_query(&self) -> bool {
        matches!(self.operator, Some('?' | '&'))
    }

    /// A pattern whose one group holds the expansion, less the operator's own character.
    fn pattern(&self) -> String {
        let more = match self.variables.iter().any(|variable| variable.explode) {
            true => "*?".into(),
            false => format!("{{0,{}}}", self.variables.len() - 1),
        };
        match self.operator {
            None => "([^/?#]+?)".into(),
            Some('+') => "(.+?)".into(),
            Some('#') => "(?:#(.*))?".into(),
            Some('.') => format!(r"(?:\.([^/?#.]+(?:\.[^/?#.]+){more}))?"),
            Some('/') => format!("(?:/([^/?#]+(?:/[^/?#]+){more}))?"),
            Some(';') => "(?:;([^/?#]*))?".into(),
            Some('?') => r"(?:\?([^#]*))?".into(),
            Some(_) => "(?:&([^#]*))?".into(),
        }
    }

    fn read<'a>(&'a self, text: &str, found: &mut Vec<(&'a str, Json)>) -> Option<()> {
        let separator = match self.operator {
            Some(separator @ ('.' | '/' | ';')) => separator,
            Some('?' | '&') => '&',
            _ => ',',
        };
        let mut rest = Some(text);
        for (index, variable) in self.variables.iter().enumerate() {
            let values: Vec<&str> = if self.is_query() || self.operator == Some(';') {
                let pairs = text.split(separator).map(|it| it.split_once('=').unwrap_or((it, "")));
                pairs.filter(|(name, _)| *name == variable.name).map(|(_, value)| value).collect()
            } else {
                let Some(left) = rest.take() else { break };
                match left.split_once(separator) {
                    _ if variable.explode => left.split(separator).collect(),
                    Some((value, more)) if index + 1 < self.variables.len() => {
                        rest = Some(more);
                        vec![value]
                    }
                    _ => vec![left],
                }
            };
            let decode = |value: &&str| {
                let value = percent_decode_str(value).decode_utf8().ok()?;
                let fits = variable.max_length.is_none_or(|most| value.chars().count() <= most);
                fits.then(|| Json::string(&value))
            };
            let mut values = values.iter().map(decode).collect::<Option<Vec<_>>>()?;
            let value = match values.len() {
                0 => continue,
                _ if variable.explode => Json::array(values),
                1 => values.pop()?,
                _ => return None,
            };
            match found.iter().find(|(name, _)| *name == variable.name) {
                Some((_, earlier)) if *earlier != value => return None,
                Some(_) => {}
                None => found.push((&variable.name, value)),
            }
        }
        Some(())
    }
}
