//! Compiles `proto/` without protoc, into prost types and into tables of its fields.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "engine")]
    schema::generate()?;
    Ok(())
}

#[cfg(feature = "engine")]
mod schema {
    use std::error::Error;
    use std::fmt::Write as _;
    use std::path::Path;

    use protox::prost_reflect::{FieldDescriptor, Kind};

    pub fn generate() -> Result<(), Box<dyn Error>> {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.include_imports(true);
        compiler.open_files(["trace.proto", "logs.proto", "metrics.proto"])?;
        prost_build::Config::new().compile_fds(compiler.file_descriptor_set())?;

        // For each message, a module with its field numbers and a table for the JSON reader.
        let mut out = String::new();
        for message in compiler.descriptor_pool().all_messages() {
            writeln!(out, "pub mod {} {{ use super::*;", module(message.name()))?;
            let mut table = String::new();
            for field in message.fields() {
                let (name, json, number) = (field.name(), field.json_name(), field.number());
                let (repeated, kind) = (field.is_list(), kind(&field)?);
                writeln!(out, "pub const {}: u32 = {number};", name.to_uppercase())?;
                writeln!(
                    table,
                    "Field {{ name: {name:?}, json: {json:?}, number: {number}, repeated: {repeated}, kind: Type::{kind} }},"
                )?;
            }
            writeln!(out, "pub static SCHEMA: Message = Message(&[{table}]); }}")?;
        }
        std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("schema.rs"), out)?;
        Ok(())
    }

    fn kind(field: &FieldDescriptor) -> Result<String, String> {
        Ok(match field.kind() {
            Kind::Message(message) => format!("Message(&{}::SCHEMA)", module(message.name())),
            Kind::Enum(values) => {
                let values: Vec<_> =
                    values.values().map(|value| (value.name().to_owned(), value.number())).collect();
                format!("Enum(&{values:?})")
            }
            Kind::Bytes if field.name().ends_with("_id") => "Hex".into(),
            Kind::Bytes if field.name() == "bytes_value" => "Base64".into(),
            Kind::Bytes => "Text".into(),
            Kind::Bool => "Bool".into(),
            Kind::Double => "Double".into(),
            Kind::Int64 => "Int64".into(),
            Kind::Uint32 | Kind::Uint64 => "Unsigned".into(),
            Kind::Sint32 => "ZigZag".into(),
            Kind::Fixed32 => "Fixed32".into(),
            Kind::Fixed64 | Kind::Sfixed64 => "Fixed64".into(),
            other => return Err(format!("the JSON reader has no {other:?}")),
        })
    }

    fn module(message: &str) -> String {
        let mut name = String::new();
        for letter in message.chars() {
            if letter.is_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.extend(letter.to_lowercase());
        }
        name
    }
}
