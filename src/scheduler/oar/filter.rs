//! The SQL conditions by which jobs select resources. They are users' text, so they are read here and never run.

use std::{borrow::Cow, iter::Peekable, vec::IntoIter};

use itertools::Itertools;

use crate::scheduler::pattern;

const DEPTH_LIMIT: usize = 20;

#[derive(Debug)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    IsNull(String),
    /// A column, an operator and a value.
    Compare(String, String, String),
}

#[derive(PartialEq)]
enum Token {
    /// A name, a keyword or a sign, in lower case.
    Word(String),
    Value(String),
}

struct Parser(Peekable<IntoIter<Token>>);

impl Filter {
    /// `None` for anything but comparisons of a column with values.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(tokens(text)?.into_iter().peekable());
        let filter = if parser.0.peek().is_some() { parser.any(0)? } else { Self::All(Vec::new()) };
        parser.0.next().is_none().then_some(filter)
    }

    /// `None` is SQL's unknown, which a comparison with NULL gives.
    pub fn holds<'a>(&self, row: &dyn Fn(&str) -> Option<Cow<'a, str>>) -> Option<bool> {
        let join = |parts: &[Self], decisive| {
            let results = parts.iter().map(|part| part.holds(row)).collect_vec();
            if results.contains(&Some(decisive)) {
                Some(decisive)
            } else {
                (!results.contains(&None)).then_some(!decisive)
            }
        };
        match self {
            Self::All(parts) => join(parts, false),
            Self::Any(parts) => join(parts, true),
            Self::Not(inner) => inner.holds(row).map(|holds| !holds),
            Self::IsNull(column) => Some(row(column).is_none()),
            Self::Compare(column, operator, value) => {
                let present = row(column)?;
                let numbers = present.parse::<f64>().ok().zip(value.parse::<f64>().ok());
                let order = numbers.map_or_else(|| (*present).cmp(value), |(a, b)| a.total_cmp(&b));
                Some(match operator.as_str() {
                    "like" => pattern::matches(value, &present, ['%', '_']),
                    "=" => order.is_eq(),
                    "<" => order.is_lt(),
                    "<=" => order.is_le(),
                    ">" => order.is_gt(),
                    ">=" => order.is_ge(),
                    _ => order.is_ne(),
                })
            }
        }
    }
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let (mut tokens, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(first) = chars.next() {
        let mut run = |goes_on: fn(&char) -> bool| format!("{first}{}", chars.peeking_take_while(goes_on).format(""));
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '\'' => {
                let value = run(|&c| c != '\'').split_off(1);
                chars.next().map(|_| Token::Value(value))?
            }
            '0'..='9' | '-' => Token::Value(run(|c| c.is_ascii_digit() || *c == '.')),
            '<' | '>' | '!' | '=' => Token::Word(run(|c| "=>".contains(*c))),
            '(' | ')' | ',' => Token::Word(first.into()),
            _ => Token::Word(run(|c| c.is_ascii_alphanumeric() || *c == '_').to_ascii_lowercase()),
        });
    }
    Some(tokens)
}

impl Parser {
    fn takes(&mut self, word: &str) -> bool {
        self.0.next_if(|token| matches!(token, Token::Word(next) if next == word)).is_some()
    }

    fn list<T>(&mut self, separator: &str, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(separator) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn any(&mut self, depth: usize) -> Option<Filter> {
        self.list("or", |parser| parser.list("and", |it| it.term(depth)).map(Filter::All)).map(Filter::Any)
    }

    fn term(&mut self, depth: usize) -> Option<Filter> {
        if depth > DEPTH_LIMIT {
            return None;
        } else if self.takes("not") {
            return self.term(depth + 1).map(|inner| Filter::Not(inner.into()));
        } else if self.takes("(") {
            return self.any(depth + 1).filter(|_| self.takes(")"));
        }
        let Token::Word(column) = self.0.next()? else { return None };
        let (is, not) = (self.takes("is"), self.takes("not"));
        let compare = |parser: &mut Self, operator: &str| match parser.0.next()? {
            Token::Value(value) => Some(Filter::Compare(column.clone(), operator.into(), value)),
            Token::Word(_) => None,
        };
        let filter = if is {
            self.takes("null").then(|| Filter::IsNull(column.clone()))?
        } else if self.takes("in") && self.takes("(") {
            Filter::Any(self.list(",", |parser| compare(parser, "=")).filter(|_| self.takes(")"))?)
        } else {
            let operator = ["=", "<>", "!=", "<", "<=", ">", ">=", "like"].into_iter().find(|it| self.takes(it))?;
            compare(self, operator)?
        };
        Some(if not { Filter::Not(filter.into()) } else { filter })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(
        fuzz_oar_conditions,
        "(a LIKE 'x%' OR NOT b IN (1, -2)) AND c IS NOT NULL AND d >= 4.5",
        |text| { Filter::parse(text).map(|filter| filter.holds(&|_| Some("1".into()))).is_some() }
    );

    #[test]
    fn conditions_follow_sql() {
        let row = |column: &str| {
            [("model", "A 100"), ("mem", "40960")].iter().find(|it| it.0 == column).map(|it| it.1.into())
        };
        let holds = |text: &str| Filter::parse(text).map(|filter| filter.holds(&row));
        for text in ["", "(MODEL='A 100') AND mem>=5000", "x = 1 OR model NOT IN ('a', 'b')", "x is null and mem<>-1"] {
            assert_eq!(holds(text), Some(Some(true)), "{text}");
        }
        assert_eq!(holds("model LIKE 'V%' OR NOT mem IS NOT NULL"), Some(Some(false)));
        assert_eq!(holds("NOT x = 1"), Some(None));
        for text in ["mem > (SELECT 1)", "model = 'A", "mem = 1; DROP TABLE jobs", "(mem = 1", &"(".repeat(1999)] {
            assert_eq!(holds(text), None, "{text}");
        }
    }
}
