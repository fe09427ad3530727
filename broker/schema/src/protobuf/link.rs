//! Joining a schema's files: each field's type is found by its name.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::well_known::{self, Form};
use super::{Declared, File, Kind, Message, Protobuf, descriptor, text};
use crate::schema::Budget;
use crate::{Result, fault};

/// A name is tried in each scope around it, so this bounds the work for a field.
const MAX_NAME_BYTES: usize = 512;

struct Linker<'a> {
    linked: Protobuf,
    /// Of each message.
    full_names: Vec<String>,
    by_name: BTreeMap<String, Kind>,
    budget: &'a mut Budget,
}

impl Protobuf {
    pub fn compile(schema: &str, references: &[String], budget: &mut Budget) -> Result<Protobuf> {
        let linked = Protobuf { messages: Vec::new(), enums: Vec::new(), top: Vec::new() };
        let mut linker = Linker { linked, full_names: Vec::new(), by_name: BTreeMap::new(), budget };
        references.iter().try_for_each(|source| linker.add_file(source).map(drop))?;
        linker.linked.top = linker.add_file(schema)?;
        // Well-known types join the list as they are named.
        let mut place = 0;
        while place < linker.linked.messages.len() {
            let scope = linker.full_names[place].clone();
            let mut fields = std::mem::take(&mut linker.linked.messages[place].fields);
            for field in fields.iter_mut().filter(|field| field.kind == Kind::Unknown) {
                field.kind = linker.resolve(&std::mem::take(&mut field.type_name), &scope)?;
            }
            linker.linked.messages[place].fields = fields;
            place += 1;
        }
        Ok(linker.linked)
    }
}

impl Linker<'_> {
    /// Returns its top messages.
    fn add_file(&mut self, source: &str) -> Result<Vec<usize>> {
        let File { root, is_presence_implicit } = match BASE64_STANDARD.decode(source.trim()) {
            Ok(bytes) => descriptor::file(&bytes, self.budget)?,
            Err(_) => text::file(source, self.budget)?,
        };
        let package = root.name.clone();
        self.add_types(root, &package, is_presence_implicit)
    }

    fn add_types(&mut self, outer: Declared, scope: &str, is_presence_implicit: bool) -> Result<Vec<usize>> {
        for (name, symbols) in outer.enums {
            self.name(scope, &name, Kind::Enum(self.linked.enums.len()))?;
            self.linked.enums.push(symbols);
        }
        let add = |mut declared: Declared| {
            let place = self.linked.messages.len();
            let name = self.name(scope, &declared.name, Kind::Message(place))?;
            let mut fields = std::mem::take(&mut declared.fields);
            fields.iter_mut().for_each(|field| _ = field.has_presence.get_or_insert(!is_presence_implicit));
            self.full_names.push(name.clone());
            self.linked.messages.push(Message {
                by_number: fields.iter().enumerate().map(|(at, field)| (field.number, at)).collect(),
                fields,
                nested: Vec::new(),
                form: if declared.is_map_entry { Form::MapEntry } else { well_known::form_of(&name) },
                is_implied: declared.is_implied,
            });
            self.linked.messages[place].nested = self.add_types(declared, &name, is_presence_implicit)?;
            Ok(place)
        };
        outer.messages.into_iter().map(add).collect()
    }

    fn name(&mut self, scope: &str, name: &str, kind: Kind) -> Result<String> {
        let full_name = joined(scope, name)?;
        self.by_name.insert(self.budget.define(&full_name)?, kind);
        Ok(full_name)
    }

    fn resolve(&mut self, name: &str, scope: &str) -> Result<Kind> {
        let (name, mut scope) = name.strip_prefix('.').map_or((name, scope), |absolute| (absolute, ""));
        loop {
            // One that is too long is not defined.
            let full_name = joined(scope, name).unwrap_or_default();
            if !self.by_name.contains_key(&full_name)
                && let Some(file) = well_known::file_of(&full_name)
            {
                self.add_file(&file)?;
            }
            match self.by_name.get(&full_name) {
                Some(kind) => return Ok(*kind),
                None if scope.is_empty() => return Ok(Kind::Unknown),
                None => scope = scope.rsplit_once('.').unwrap_or_default().0,
            }
        }
    }
}

fn joined(scope: &str, name: &str) -> Result<String> {
    match scope {
        _ if scope.len() + name.len() >= MAX_NAME_BYTES => fault("a type's name is too long"),
        "" => Ok(name.into()),
        _ => Ok(format!("{scope}.{name}")),
    }
}
