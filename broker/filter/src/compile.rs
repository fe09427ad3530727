//! From text to a [`Condition`].

use std::cmp::Ordering;
use std::fmt::Display;

use regex::RegexBuilder;
use sqlparser::ast::{BinaryOperator, Expr, Ident, InTarget, Spanned, UnaryOperator, Value};
use sqlparser::dialect::AnsiDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::json::Wanted;
use crate::number::Number;
use crate::{Condition, Filter, FilterError, Operand, Part};

const MAX_BYTES: usize = 4096;
/// With the next, it bounds the depth of the parser's tree, and the work for a record.
const MAX_TOKENS: usize = 512;
const MAX_NESTING: usize = 24;
const MAX_PATTERN_BYTES: usize = 256;
/// What matching may cache for a pattern on each thread. A filter can have a hundred patterns.
const PATTERN_CACHE_BYTES: usize = 64 << 10;
const KEYWORDS: [Keyword; 11] = {
    use Keyword::*;
    [AND, OR, NOT, IN, BETWEEN, LIKE, ESCAPE, IS, NULL, TRUE, FALSE]
};
const FIELDS: [&str; 4] = ["key", "timestamp", "headers", "value"];
const EXPECTED_FIELD: &str = "expected key, timestamp, headers.NAME, value, value.FIELD, a number or 'text'";

fn fault<T>(at: Location, what: impl Display) -> Result<T, FilterError> {
    Err(FilterError(format!("at line {}, column {}: {what}", at.line, at.column)))
}

impl Filter {
    /// For a key that has a schema. `None` if it is too long for a filter.
    pub fn of_key(key: &str) -> Option<Filter> {
        Filter::parse(&format!("key = '{}'", key.replace('\'', "''"))).ok()
    }

    pub fn parse(text: &str) -> Result<Filter, FilterError> {
        if text.len() > MAX_BYTES {
            return fault(
                end_of(&text[..text.floor_char_boundary(MAX_BYTES)]),
                format!("a filter has at most {MAX_BYTES} bytes"),
            );
        }
        let mut parser = Parser::new(&AnsiDialect {})
            .with_recursion_limit(MAX_NESTING)
            .with_tokens_with_locations(tokens(text)?);
        let parsed = parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr));
        let stopped_at =
            Some(parser.peek_token().span.start).filter(|at| at.line > 0).unwrap_or(end_of(text));
        match parsed {
            Ok(expr) => {
                let (condition, mut wanted, mut reads) =
                    (condition(&expr)?, <[Wanted; 2]>::default(), [false; 2]);
                condition.each_operand(&mut |operand| {
                    if let Operand::Part(part, path) = operand {
                        wanted[*part as usize].add(path);
                        reads[*part as usize] = true;
                    }
                });
                Ok(Filter { condition, wanted, reads })
            }
            Err(ParserError::RecursionLimitExceeded) => fault(stopped_at, "it is nested too deeply"),
            Err(ParserError::ParserError(why) | ParserError::TokenizerError(why))
                if why.contains(" at Line: ") =>
            {
                Err(FilterError(why))
            }
            Err(ParserError::ParserError(why) | ParserError::TokenizerError(why)) => fault(stopped_at, why),
        }
    }
}

fn end_of(text: &str) -> Location {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Location::new(text.split('\n').count() as u64, last_line.chars().count() as u64 + 1)
}

/// Only those of our subset. Names lose any meaning that SQL has for them, as `timestamp` and `value.order` do.
fn tokens(text: &str) -> Result<Vec<TokenWithSpan>, FilterError> {
    use Token::*;
    let mut tokens = Tokenizer::new(&AnsiDialect {}, text)
        .tokenize_with_location()
        .or_else(|error| fault(error.location, error.message))?;
    tokens.retain(|it| !matches!(it.token, Whitespace(_)));
    if let Some(excess) = tokens.get(MAX_TOKENS) {
        return fault(excess.span.start, format!("a filter has at most {MAX_TOKENS} words and signs"));
    }
    let mut follows_period = false;
    for TokenWithSpan { token, span } in &mut tokens {
        match token {
            Word(word) if follows_period || FIELDS.contains(&&*word.value.to_lowercase()) => {
                word.keyword = Keyword::NoKeyword
            }
            Word(word) if KEYWORDS.contains(&word.keyword) => {}
            Word(word) if word.quote_style == Some('"') => {
                return fault(span.start, "text takes single quotes; double quotes are for names");
            }
            Word(word) => return fault(span.start, format!("{EXPECTED_FIELD}, but found {word}")),
            Number(..)
            | SingleQuotedString(_)
            | Eq
            | Neq
            | Lt
            | LtEq
            | Gt
            | GtEq
            | LParen
            | RParen
            | Comma
            | Period
            | Minus => {}
            DoubleEq => *token = Eq,
            other => return fault(span.start, format!("a filter has no use for {:?}", other.to_string())),
        }
        follows_period = *token == Period;
    }
    Ok(tokens)
}

fn condition(expr: &Expr) -> Result<Condition, FilterError> {
    let negated_if = |negated: bool, inner| if negated { Condition::Not(Box::new(inner)) } else { inner };
    let compare = |left, holds, right| Ok(Condition::Compare(operand(left)?, holds, operand(right)?));
    match expr {
        Expr::Nested(inner) => condition(inner),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Ok(negated_if(true, condition(expr)?)),
        Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => chain(expr, op).map(Condition::All),
        Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => chain(expr, op).map(Condition::Any),
        Expr::BinaryOp { left, op, right } => match comparison(op) {
            Some(holds) => compare(left, holds, right),
            None => fault(
                right.span().start,
                "a filter has no arithmetic; write a name that has a - in double quotes",
            ),
        },
        Expr::Between { expr, negated, low, high } => Ok(negated_if(
            *negated,
            Condition::All(vec![compare(expr, Ordering::is_ge, low)?, compare(expr, Ordering::is_le, high)?]),
        )),
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            let each = list.iter().map(|item| compare(expr, Ordering::is_eq, item));
            Ok(negated_if(*negated, Condition::Any(each.collect::<Result<_, _>>()?)))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            Ok(negated_if(*negated, like(expr, pattern, escape_char.as_deref())?))
        }
        Expr::IsNull(inner) => operand(inner).map(Condition::IsNull),
        Expr::IsNotNull(inner) => Ok(negated_if(true, Condition::IsNull(operand(inner)?))),
        other => fault(other.span().start, "expected a comparison, IN, BETWEEN, LIKE or IS NULL"),
    }
}

/// The parser leans `a AND b AND c` to the left, as deep as it is long.
fn chain(mut expr: &Expr, link: &BinaryOperator) -> Result<Vec<Condition>, FilterError> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && op == link
    {
        parts.push(&**right);
        expr = left;
    }
    [expr].into_iter().chain(parts.into_iter().rev()).map(condition).collect()
}

fn comparison(op: &BinaryOperator) -> Option<fn(Ordering) -> bool> {
    Some(match op {
        BinaryOperator::Eq => Ordering::is_eq,
        BinaryOperator::NotEq => Ordering::is_ne,
        BinaryOperator::Lt => Ordering::is_lt,
        BinaryOperator::LtEq => Ordering::is_le,
        BinaryOperator::Gt => Ordering::is_gt,
        BinaryOperator::GtEq => Ordering::is_ge,
        _ => return None,
    })
}

fn operand(expr: &Expr) -> Result<Operand, FilterError> {
    let found = match expr {
        Expr::Nested(inner) => return operand(inner),
        Expr::Identifier(name) => field(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(names) => field(names),
        Expr::UnaryOp { op: UnaryOperator::Minus, .. } => number(&expr.to_string()),
        Expr::BinaryOp { op: BinaryOperator::Minus, right, .. } => {
            return fault(
                right.span().start,
                "a filter has no arithmetic; write a name that has a - in double quotes",
            );
        }
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => number(digits),
            Value::SingleQuotedString(text) => Some(Operand::Text(text.clone())),
            Value::Boolean(truth) => Some(Operand::Boolean(*truth)),
            Value::Null => return fault(literal.span.start, "nothing equals NULL; write IS NULL"),
            _ => None,
        },
        _ => None,
    };
    found.map_or_else(|| fault(expr.span().start, EXPECTED_FIELD), Ok)
}

fn number(text: &str) -> Option<Operand> {
    Number::parse(text).map(|_| Operand::Number(text.into()))
}

fn field(names: &[Ident]) -> Option<Operand> {
    let (first, rest) = names.split_first()?;
    let path: Vec<_> = rest.iter().map(|name| name.value.clone()).collect();
    Some(match (&*first.value.to_lowercase(), path.is_empty()) {
        ("key", _) => Operand::Part(Part::Key, path),
        ("timestamp", true) => Operand::Timestamp,
        ("value", _) => Operand::Part(Part::Value, path),
        ("headers", false) => Operand::Header(path.join(".")),
        _ => return None,
    })
}

fn like(subject: &Expr, pattern: &Expr, escape: Option<&Expr>) -> Result<Condition, FilterError> {
    let escape = match escape.map(|expr| operand(expr).map(|it| (expr, it))).transpose()? {
        None => None,
        Some((_, Operand::Text(text))) if text.chars().count() == 1 => text.chars().next(),
        Some((expr, _)) => return fault(expr.span().start, "ESCAPE takes one character in single quotes"),
    };
    let (at, Operand::Text(text)) = (pattern.span().start, operand(pattern)?) else {
        return fault(pattern.span().start, "LIKE takes a pattern in single quotes");
    };
    if text.len() > MAX_PATTERN_BYTES {
        return fault(at, format!("a pattern has at most {MAX_PATTERN_BYTES} bytes"));
    }
    let (mut regex, mut characters) = (String::from("^"), text.chars());
    while let Some(character) = characters.next() {
        regex += &match character {
            _ if Some(character) == escape => match characters.next() {
                Some(escaped) => regex::escape(&escaped.to_string()),
                None => return fault(at, "the pattern ends with its escape character"),
            },
            '%' => ".*".into(),
            '_' => ".".into(),
            plain => regex::escape(&plain.to_string()),
        };
    }
    let regex = RegexBuilder::new(&(regex + "$"))
        .dot_matches_new_line(true)
        .dfa_size_limit(PATTERN_CACHE_BYTES)
        .build()
        .or_else(|error| fault(at, error))?;
    Ok(Condition::Like(operand(subject)?, regex))
}
