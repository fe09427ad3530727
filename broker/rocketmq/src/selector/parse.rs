//! From tokens to an [`Expression`], with the precedence and the checks of RocketMQ's grammar.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::tokens::{Kind, Token};
use super::{Expression, Finds, Holds, Literal, evaluate};
use crate::headers::{KEYS, MESSAGE_ID, TAG, header_of_property};
use crate::refusal::quoted;

/// It bounds the stack, here and in evaluation.
const MAX_DEPTH: usize = 48;

type Parsed = Result<Expression, String>;

struct Parser<'a> {
    rest: &'a [Token<'a>],
    depth: usize,
}

pub fn condition(tokens: &[Token<'_>]) -> Parsed {
    let mut parser = Parser { rest: tokens, depth: 0 };
    let condition = parser.any()?;
    // RocketMQ ignores what follows, and so filters by half of what was meant.
    if parser.rest.is_empty() { boolean(condition) } else { parser.expected("AND, OR or the end") }
}

impl Parser<'_> {
    fn expected<T>(&self, what: &str) -> Result<T, String> {
        Err(format!(
            "expected {what}, but found {}",
            self.rest.first().map_or("the end".into(), |it| quoted(it.text))
        ))
    }

    fn eat(&mut self, all: &[&'static str]) -> bool {
        let kinds = self.rest.iter().take(all.len()).map(|it| &it.kind);
        let is_next = kinds.eq(&Vec::from_iter(all.iter().map(|it| Kind::Fixed(it))));
        self.rest = &self.rest[if is_next { all.len() } else { 0 }..];
        is_next
    }

    fn require(&mut self, fixed: &'static str) -> Result<(), String> {
        if self.eat(&[fixed]) { Ok(()) } else { self.expected(fixed) }
    }

    fn literal<T>(&mut self, what: &str, pick: impl Fn(&Literal) -> Option<T>) -> Result<T, String> {
        let [Token { kind: Kind::Literal(literal), .. }, rest @ ..] = self.rest else {
            return self.expected(what);
        };
        let Some(picked) = pick(literal) else { return self.expected(what) };
        self.rest = rest;
        Ok(picked)
    }

    fn text(&mut self) -> Result<String, String> {
        self.literal("text in single quotes", |it| {
            if let Literal::Text(text) = it { Some(text.clone()) } else { None }
        })
    }

    fn deepen(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err("it is nested too deeply".into()) } else { Ok(()) }
    }

    fn any(&mut self) -> Parsed {
        self.chain("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Parsed {
        self.chain("AND", Self::equality, Expression::All)
    }

    fn chain(
        &mut self,
        link: &'static str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let mut parts = vec![part(self)?];
        while self.eat(&[link]) {
            parts.push(part(self)?);
        }
        match parts.len() {
            1 => Ok(parts.remove(0)),
            _ => parts.into_iter().map(boolean).collect::<Result<_, _>>().map(join),
        }
    }

    fn equality(&mut self) -> Parsed {
        let (depth, mut left) = (self.depth, self.comparison()?);
        loop {
            let is_negated = self.eat(&["<>"]);
            left = if is_negated || self.eat(&["="]) {
                let sides = [left, self.comparison()?];
                if sides.iter().any(|it| matches!(it, Expression::Literal(Literal::Null))) {
                    return Err("nothing equals NULL; write IS NULL".into());
                }
                negated_if(is_negated, Expression::Equal(sides.into()))
            } else if self.eat(&["IS"]) {
                let is_negated = self.eat(&["NOT"]);
                self.literal("NULL", |it| (*it == Literal::Null).then_some(()))?;
                negated_if(is_negated, Expression::IsNull(left.into()))
            } else {
                self.depth = depth;
                return Ok(left);
            };
            self.deepen()?;
        }
    }

    fn comparison(&mut self) -> Parsed {
        const ORDERS: [(&str, Holds); 4] = [
            ("<", Ordering::is_lt),
            ("<=", Ordering::is_le),
            (">", Ordering::is_gt),
            (">=", Ordering::is_ge),
        ];
        const SEARCHES: [(&str, Finds); 3] = [
            ("CONTAINS", |subject, text| subject.contains(text)),
            ("STARTSWITH", |subject, text| subject.starts_with(text)),
            ("ENDSWITH", |subject, text| subject.ends_with(text)),
        ];
        let (depth, mut left) = (self.depth, self.unary()?);
        loop {
            let is_negated = self.eat(&["NOT"]);
            left = if let Some((_, finds)) = SEARCHES.into_iter().find(|(word, _)| self.eat(&[word])) {
                Expression::Search { subject: left.into(), text: self.text()?, finds, is_negated }
            } else if self.eat(&["BETWEEN"]) {
                negated_if(is_negated, self.between(left, is_negated)?)
            } else if self.eat(&["IN"]) {
                negated_if(is_negated, self.list(left)?)
            } else if is_negated {
                return self.expected("IN, BETWEEN, CONTAINS, STARTSWITH or ENDSWITH");
            } else if let Some((_, holds)) = ORDERS.into_iter().find(|(sign, _)| self.eat(&[sign])) {
                Expression::Order([numeric(left)?, numeric(self.unary()?)?].into(), holds)
            } else {
                self.depth = depth;
                return Ok(left);
            };
            self.deepen()?;
        }
    }

    fn between(&mut self, subject: Expression, is_negated: bool) -> Parsed {
        let least = numeric(self.unary()?)?;
        self.require("AND")?;
        match (least, numeric(self.unary()?)?) {
            (Expression::Literal(least), Expression::Literal(most))
                if !is_negated && evaluate::order_of_literals(&least, &most) == Some(Ordering::Greater) =>
            {
                Err("BETWEEN takes the lesser number first".into())
            }
            (least, most) => Ok(Expression::Between([numeric(subject)?, least, most].into())),
        }
    }

    fn list(&mut self, subject: Expression) -> Parsed {
        if !matches!(subject, Expression::Property(_)) {
            return Err("IN needs a property before it".into());
        }
        self.require("(")?;
        let mut texts = BTreeSet::from([self.text()?]);
        while self.eat(&[","]) {
            texts.insert(self.text()?);
        }
        self.require(")").map(|()| Expression::In(subject.into(), texts))
    }

    fn unary(&mut self) -> Parsed {
        self.deepen()?;
        let expression = if self.eat(&["+"]) {
            self.unary()?
        } else if self.eat(&["-"]) {
            Expression::Negative(self.unary()?.into())
        } else if self.eat(&["NOT"]) {
            Expression::Not(boolean(self.unary()?)?.into())
        } else if self.eat(&["("]) {
            let inner = self.any()?;
            self.require(")").map(|()| inner)?
        } else if let [Token { kind: Kind::Name, text }, rest @ ..] = self.rest {
            self.rest = rest;
            Expression::Property(match *text {
                "TAGS" => TAG.into(),
                "KEYS" => KEYS.into(),
                "UNIQ_KEY" => MESSAGE_ID.into(),
                name => header_of_property(name).into(),
            })
        } else {
            Expression::Literal(self.literal("a property, a number or text", |it| Some(it.clone()))?)
        };
        self.depth -= 1;
        Ok(expression)
    }
}

fn negated_if(is_negated: bool, inner: Expression) -> Expression {
    if is_negated { Expression::Not(inner.into()) } else { inner }
}

fn boolean(expression: Expression) -> Parsed {
    match expression {
        Expression::Literal(Literal::Integer(_) | Literal::Float(_) | Literal::Text(_))
        | Expression::Negative(_) => Err("a number or a text is no condition".into()),
        condition => Ok(condition),
    }
}

fn numeric(expression: Expression) -> Parsed {
    match expression {
        Expression::Literal(Literal::Integer(_) | Literal::Float(_))
        | Expression::Property(_)
        | Expression::Negative(_) => Ok(expression),
        _ => Err("<, >, <=, >= and BETWEEN compare only properties and numbers".into()),
    }
}
