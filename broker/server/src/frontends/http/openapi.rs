//! The API's description in OpenAPI 3.1, made from the endpoints' own types: [`Document`].

use http::StatusCode;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::output::JSON;
use super::problem::{self, Problem};

pub const PATH: &str = "/api/v1/openapi.json";
const PROBLEMS: &str = "400 the request is malformed, 401 log in, 403 not allowed, 404 not found, 409 it conflicts with \
                        what exists, 413 too large, 422 understood and refused, 429 and 503 try again.";

pub struct Document {
    paths: Value,
    /// For answers, whose types are named. Those of requests are written out, since they differ in what is required.
    schemas: SchemaGenerator,
}

pub struct Operation<'a> {
    object: Value,
    schemas: &'a mut SchemaGenerator,
}

impl Default for Document {
    fn default() -> Document {
        let settings = SchemaSettings::draft2020_12()
            .for_serialize()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Document { paths: json!({}), schemas: settings.into_generator() }
    }
}

impl Document {
    /// Returns the names of its query's parameters.
    pub fn add(
        &mut self,
        method: &str,
        path: &str,
        (tag, name): (&str, &str),
        summary: &str,
        describe: fn(&mut Operation),
    ) -> Vec<String> {
        let responses = json!({"default": {"$ref": "#/components/responses/Problem"}});
        let object = json!({"operationId": name, "tags": [tag], "summary": summary, "parameters": [], "responses": responses});
        let mut operation = Operation { object, schemas: &mut self.schemas };
        describe(&mut operation);
        let in_query =
            operation.object["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query");
        let names = in_query.filter_map(|it| Some(it["name"].as_str()?.into())).collect();
        self.paths[path][method.to_lowercase()] = operation.object;
        names
    }

    pub fn finish(mut self) -> Value {
        let problem = json!({"description": PROBLEMS, "content": {problem::MEDIA_TYPE: {"schema": self.schemas.subschema_for::<Problem>()}}});
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Tailrace", "version": "1", "description": "Any broker answers for the whole cluster."},
            "security": [{"basic": []}, {"bearer": []}, {}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}, "bearer": {"type": "http", "scheme": "bearer"}},
                "responses": {"Problem": problem},
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }
}

impl Operation<'_> {
    /// One for each of its fields.
    pub fn add_parameters<T: JsonSchema>(&mut self, place: &str) {
        let mut whole = of_request::<T>();
        let required = whole["required"].take();
        for (name, schema) in whole["properties"].as_object_mut().into_iter().flatten() {
            let description = schema.as_object_mut().and_then(|it| it.remove("description"));
            let is_required = required.as_array().is_some_and(|all| all.iter().any(|it| it == name));
            let mut parameter = json!({"name": name, "in": place, "required": is_required, "schema": without_null(schema.take())});
            if !is_required {
                parameter["allowEmptyValue"] = true.into();
            }
            description.into_iter().for_each(|text| parameter["description"] = text);
            self.object["parameters"].as_array_mut().expect("it began as one").push(parameter);
        }
    }

    pub fn add_body<T: JsonSchema>(&mut self, max_bytes: usize) {
        let description = format!("At most {} KiB.", max_bytes >> 10);
        self.object["requestBody"] = json!({"required": true, "description": description, "content": {JSON: {"schema": of_request::<T>()}}});
    }

    pub fn add_json<T: JsonSchema>(&mut self, status: StatusCode, description: &str) {
        let content = json!({JSON: {"schema": self.schemas.subschema_for::<T>()}});
        self.add_response(status, description, content);
    }

    pub fn add_response(&mut self, status: StatusCode, description: &str, content: Value) {
        self.object["responses"][status.as_str()] = json!({"description": description, "content": content});
    }
}

fn of_request<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema =
        settings.with_transform(RecursiveTransform(bound)).into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Many tools take a format for a hint.
fn bound(schema: &mut Schema) {
    let (least, most): (i64, u64) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => (i32::MIN.into(), i32::MAX as u64),
        Some("int64") => (i64::MIN, i64::MAX as u64),
        Some("uint64" | "uint") => (0, u64::MAX),
        _ => return,
    };
    schema.ensure_object().entry("minimum").or_insert(least.into());
    schema.ensure_object().entry("maximum").or_insert(most.into());
}

/// A parameter is absent rather than null.
fn without_null(mut schema: Value) -> Value {
    if let Some(kind) = schema["type"].as_array().and_then(|kinds| kinds.first().cloned()) {
        schema["type"] = kind;
    }
    schema
        .get_mut("enum")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|all| all.retain(|it| !it.is_null()));
    schema
}
