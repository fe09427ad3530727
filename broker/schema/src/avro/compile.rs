//! From an Avro schema's JSON to its types.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Avro, Content, Meaning, Type};
use crate::schema::Budget;
use crate::{Result, fault};

/// Each takes over 600 bytes while the text is parsed.
const MAX_OBJECTS: usize = 30_000;

struct Compiler<'a> {
    types: Vec<Type>,
    /// A name has its place from its first mention, so the order of references does not matter.
    named: BTreeMap<String, usize>,
    budget: &'a mut Budget,
}

impl Avro {
    pub fn compile(schema: &str, references: &[String], budget: &mut Budget) -> Result<Avro> {
        let mut compiler = Compiler { types: Vec::new(), named: BTreeMap::new(), budget };
        references.iter().try_for_each(|text| compiler.document(text).map(drop))?;
        let root = compiler.document(schema)?;
        let Compiler { mut types, named, .. } = compiler;
        for (name, place) in &named {
            if matches!(types[*place], Type::Undefined) {
                // Java also finds a name that has no namespace from inside one.
                let bare = name.rsplit_once('.').and_then(|(_, bare)| named.get(bare));
                match bare.filter(|bare| !matches!(types[**bare], Type::Undefined)) {
                    Some(bare) => types[*place] = Type::Alias(*bare),
                    None => return fault(format!("it does not define the type {name:?}")),
                }
            }
        }
        Ok(Avro { types, root })
    }
}

impl Compiler<'_> {
    fn document(&mut self, text: &str) -> Result<usize> {
        if text.matches('{').count() > MAX_OBJECTS {
            return fault("it has too many types and fields");
        }
        // The parser bounds the depth.
        let schema = serde_json::from_str(text).or_else(|why| fault(format!("it is not JSON: {why}")))?;
        self.place_of(&schema, "")
    }

    fn place_of(&mut self, schema: &Value, namespace: &str) -> Result<usize> {
        let kind = match schema {
            Value::String(kind) => kind,
            Value::Array(branches) => return self.union(branches, namespace),
            _ => match member(schema, "type")? {
                Value::String(kind) => kind,
                inner => return self.place_of(inner, namespace),
            },
        };
        let (logical, is_object) = (schema["logicalType"].as_str().unwrap_or_default(), schema.is_object());
        let anonymous = match &**kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(meaning(logical)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, content(schema, logical, None)),
            "array" if is_object => Type::Array(self.place_of(member(schema, "items")?, namespace)?),
            "map" if is_object => Type::Map(self.place_of(member(schema, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" if is_object => {
                return self.define(schema, kind, logical, namespace);
            }
            name => return self.place_named(&full_name(name, namespace)),
        };
        self.add(anonymous)
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<usize> {
        let branches: Vec<_> =
            branches.iter().map(|it| self.place_of(it, namespace)).collect::<Result<_>>()?;
        // Reading those would recurse without counting as depth.
        if branches.iter().any(|place| matches!(self.types[*place], Type::Union(_))) {
            return fault("it has a union directly inside a union");
        }
        self.add(Type::Union(branches))
    }

    fn define(&mut self, schema: &Value, kind: &str, logical: &str, outer: &str) -> Result<usize> {
        let name = full_name(text(member(schema, "name")?)?, schema["namespace"].as_str().unwrap_or(outer));
        let (place, namespace) = (self.place_named(&name)?, name.rsplit_once('.').unwrap_or_default().0);
        self.types[place] = match kind {
            "enum" => {
                let symbols = list(schema, "symbols")?.iter().map(|it| self.budget.define(text(it)?));
                Type::Enum(symbols.collect::<Result<_>>()?)
            }
            "fixed" => match member(schema, "size")?.as_u64() {
                None => return fault(format!("the size of {name:?} is no whole number")),
                size => Type::Bytes(size, content(schema, logical, size)),
            },
            _ => {
                let field = |field| {
                    let name = self.budget.define(text(member(field, "name")?)?)?;
                    Ok((name, self.place_of(member(field, "type")?, namespace)?))
                };
                Type::Record(list(schema, "fields")?.iter().map(field).collect::<Result<_>>()?)
            }
        };
        Ok(place)
    }

    fn place_named(&mut self, name: &str) -> Result<usize> {
        // Each mention pays, for a long namespace is copied each time.
        let name = self.budget.define(name)?;
        Ok(*self.named.entry(name).or_insert_with(|| {
            self.types.push(Type::Undefined);
            self.types.len() - 1
        }))
    }

    fn add(&mut self, anonymous: Type) -> Result<usize> {
        self.budget.define("")?;
        self.types.push(anonymous);
        Ok(self.types.len() - 1)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').into(),
        false => format!("{namespace}.{name}"),
    }
}

fn member<'a>(schema: &'a Value, name: &str) -> Result<&'a Value> {
    schema.get(name).map_or_else(|| fault(format!("a type or a field lacks its {name:?}")), Ok)
}

fn list<'a>(schema: &'a Value, name: &str) -> Result<&'a Vec<Value>> {
    member(schema, name)?.as_array().map_or_else(|| fault(format!("a type's {name:?} are no array")), Ok)
}

fn text(name: &Value) -> Result<&str> {
    name.as_str().map_or_else(|| fault("a name is no string"), Ok)
}

/// As the specification says, a logical type that is not known or not valid is passed over.
fn meaning(logical: &str) -> Meaning {
    match logical {
        "date" => Meaning::Date,
        "time-millis" => Meaning::Time(3),
        "time-micros" => Meaning::Time(6),
        "timestamp-millis" => Meaning::Timestamp(3),
        "timestamp-micros" => Meaning::Timestamp(6),
        "timestamp-nanos" => Meaning::Timestamp(9),
        "local-timestamp-millis" => Meaning::LocalTimestamp(3),
        "local-timestamp-micros" => Meaning::LocalTimestamp(6),
        "local-timestamp-nanos" => Meaning::LocalTimestamp(9),
        _ => Meaning::Number,
    }
}

fn content(schema: &Value, logical: &str, size: Option<u64>) -> Content {
    match (logical, size) {
        ("decimal", _) => {
            let scale = schema.get("scale").map_or(Some(0), Value::as_i64);
            scale.map_or(Content::Opaque, |scale| Content::Decimal { scale })
        }
        ("big-decimal", None) => Content::BigDecimal,
        ("uuid", Some(16)) => Content::Uuid,
        ("duration", Some(12)) => Content::Duration,
        _ => Content::Opaque,
    }
}
