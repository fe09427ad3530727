//! A consumer's filter, by tags or in SQL-92: [`Selector`].
//!
//! Its rules are RocketMQ's, which are not those of views: names are properties, NOT binds tightest, and text takes
//! the type of the literal that it is compared with.

mod evaluate;
mod parse;
mod tokens;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use tailrace_log::batch::RecordView;

use crate::headers::{self, TAG};
use crate::proto::{FilterExpression, FilterType};
use crate::{Code, Refusal};

const MAX_BYTES: usize = 8 << 10;

type Holds = fn(Ordering) -> bool;
type Finds = fn(&str, &str) -> bool;

#[derive(Debug, Default)]
pub struct Selector {
    canonical: String,
    rule: Rule,
}

#[derive(Debug, Default)]
enum Rule {
    #[default]
    All,
    Tags(BTreeSet<Vec<u8>>),
    Sql(Expression),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Match,
    NoMatch,
    /// A property is not the number that the filter needs. RocketMQ passes over such a message too.
    Unreadable,
}

#[derive(Debug)]
enum Expression {
    Literal(Literal),
    /// By the header that holds it.
    Property(String),
    Negative(Box<Expression>),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
    IsNull(Box<Expression>),
    Equal(Box<[Expression; 2]>),
    Order(Box<[Expression; 2]>, Holds),
    /// The subject, and its least and greatest value.
    Between(Box<[Expression; 3]>),
    In(Box<Expression>, BTreeSet<String>),
    /// CONTAINS and its like. Negated or not, it is false for a property that is missing.
    Search {
        subject: Box<Expression>,
        text: String,
        finds: Finds,
        is_negated: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl PartialEq for Selector {
    fn eq(&self, other: &Selector) -> bool {
        self.canonical == other.canonical
    }
}

impl Selector {
    pub fn of(filter: Option<&FilterExpression>) -> Result<Selector, Refusal> {
        let Some(FilterExpression { r#type, expression }) = filter else { return Ok(Selector::default()) };
        let parsed = match FilterType::try_from(*r#type) {
            _ if expression.len() > MAX_BYTES => Err(format!("it has more than {MAX_BYTES} bytes")),
            Ok(FilterType::Unspecified | FilterType::Tag) => match expression.trim() {
                "" | "*" => Ok(Selector::default()),
                tags => Selector::of_tags(tags),
            },
            Ok(FilterType::Sql) => Selector::of_sql(expression),
            Err(_) => Err("it is neither by tag nor SQL92".into()),
        };
        parsed.map_err(|why| Code::IllegalFilterExpression.refusal(format!("the filter is not valid: {why}")))
    }

    /// The same for filters that differ only in spaces, comments or the order of tags. It is empty for `*`.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    pub fn from_canonical(text: &str) -> Result<Selector, Refusal> {
        let parsed = match text.strip_prefix("SQL ") {
            Some(sql) => Selector::of_sql(sql),
            None if text.is_empty() => Ok(Selector::default()),
            None => Selector::of_tags(text.strip_prefix("TAG ").unwrap_or(text)),
        };
        parsed.map_err(|why| Code::IllegalFilterExpression.refusal(why))
    }

    /// In a list, `*` is a tag like any other.
    fn of_tags(text: &str) -> Result<Selector, String> {
        let tags: BTreeSet<_> = text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
        // No tag has one, so the filter would pass over the messages that it was meant for.
        if tags.is_empty() || tags.iter().any(|tag| tag.contains('|')) {
            return Err("write * or tags with || between them".into());
        }
        Ok(Selector {
            canonical: format!("TAG {}", Vec::from_iter(tags.iter().copied()).join("||")),
            rule: Rule::Tags(tags.into_iter().map(|tag| tag.into()).collect()),
        })
    }

    fn of_sql(text: &str) -> Result<Selector, String> {
        let tokens = tokens::of(text)?;
        let spelt: Vec<_> = tokens.iter().map(|it| it.spelling()).collect();
        Ok(Selector {
            canonical: format!("SQL {}", spelt.join(" ")),
            rule: Rule::Sql(parse::condition(&tokens)?),
        })
    }

    pub fn takes_all(&self) -> bool {
        matches!(self.rule, Rule::All)
    }

    /// Whether judging may take too long for a thread that serves sockets.
    pub fn is_slow(&self) -> bool {
        matches!(self.rule, Rule::Sql(_))
    }

    pub fn judge(&self, record: &RecordView<'_>) -> Verdict {
        let matches = match &self.rule {
            Rule::All => Some(true),
            Rule::Tags(tags) => Some(headers::find(record, TAG).is_some_and(|tag| tags.contains(tag))),
            Rule::Sql(condition) => evaluate::holds(condition, record),
        };
        matches.map_or(Verdict::Unreadable, |it| if it { Verdict::Match } else { Verdict::NoMatch })
    }
}
