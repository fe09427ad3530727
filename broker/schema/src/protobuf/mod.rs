//! Protobuf's messages: [`Protobuf`].
//!
//! `text` and `descriptor` each read a [`File`], `link` joins files by their names, and `decode` reads records.

mod decode;
mod descriptor;
mod link;
mod text;
mod well_known;
mod wire;

use std::collections::BTreeMap;

use well_known::Form;

/// Of messages that are declared in each other. protoc allows no more.
const MAX_NESTING: usize = 32;

pub struct Protobuf {
    /// They refer to each other by their places here, since a message may contain itself.
    messages: Vec<Message>,
    enums: Vec<Symbols>,
    /// Those at the top of the schema's own file.
    top: Vec<usize>,
}

type Symbols = BTreeMap<i32, String>;

#[derive(Default)]
struct Message {
    /// As declared.
    fields: Vec<Field>,
    by_number: BTreeMap<u32, usize>,
    nested: Vec<usize>,
    form: Form,
    /// A `map<>` stands for it.
    is_implied: bool,
}

#[derive(Default)]
struct Field {
    name: String,
    number: u32,
    kind: Kind,
    /// Empty for a scalar.
    type_name: String,
    is_repeated: bool,
    /// Whether its absence differs from its default. `None` leaves that to the file.
    has_presence: Option<bool>,
    oneof: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
    /// Until it is linked, and after that if no file defines its type.
    #[default]
    Unknown,
}

/// With their names in text, and their numbers in descriptors.
const SCALARS: [(Kind, &str, u64); 15] = [
    (Kind::Double, "double", 1),
    (Kind::Float, "float", 2),
    (Kind::Int64, "int64", 3),
    (Kind::Uint64, "uint64", 4),
    (Kind::Int32, "int32", 5),
    (Kind::Fixed64, "fixed64", 6),
    (Kind::Fixed32, "fixed32", 7),
    (Kind::Bool, "bool", 8),
    (Kind::String, "string", 9),
    (Kind::Bytes, "bytes", 12),
    (Kind::Uint32, "uint32", 13),
    (Kind::Sfixed32, "sfixed32", 15),
    (Kind::Sfixed64, "sfixed64", 16),
    (Kind::Sint32, "sint32", 17),
    (Kind::Sint64, "sint64", 18),
];

#[derive(Default)]
struct File {
    /// Its name is the package.
    root: Declared,
    /// As in proto3.
    is_presence_implicit: bool,
}

/// A message as its file has it.
#[derive(Default)]
struct Declared {
    name: String,
    fields: Vec<Field>,
    messages: Vec<Declared>,
    enums: Vec<(String, Symbols)>,
    is_map_entry: bool,
    is_implied: bool,
}

fn inside(depth: usize) -> crate::Result<usize> {
    if depth < MAX_NESTING { Ok(depth + 1) } else { crate::fault("its messages are nested too deeply") }
}
