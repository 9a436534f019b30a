//! YAML with the Collector's `${env:NAME}`, and `SPANSEAL_*` variables on top.
//!
//! Every scalar becomes text before it is typed, so that a value means the same whether it was written in
//! the file or came from a variable, and a token made of digits stays a token.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::error::ConfigError;

const VARIABLE_PREFIX: &str = "SPANSEAL_";

pub(crate) type Environment<'a> = &'a [(String, String)];

pub(crate) fn from_text<T: DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    let mut tree = parse(text)?;
    each_text(&mut tree, &mut |_| Ok(()))?;
    typed(tree)
}

/// `sections` are the top-level keys that a variable can set.
pub(crate) fn with_environment<T: DeserializeOwned>(
    text: &str,
    environment: Environment,
    sections: &[&str],
) -> Result<T, ConfigError> {
    let mut tree = parse(text)?;
    each_text(&mut tree, &mut |value| {
        let Some(text) = value.as_str().filter(|text| text.contains('$')) else {
            return Ok(());
        };
        let expanded = expand(text, environment)?;
        *value = if text.starts_with("${") { from_variable(expanded) } else { expanded.into() };
        Ok(())
    })?;
    for (name, value) in environment {
        let Some(path) = name.strip_prefix(VARIABLE_PREFIX).map(str::to_lowercase) else { continue };
        // Kubernetes makes SPANSEAL_PORT and others for a service of that name, so only ours are read.
        if value.is_empty() || !sections.contains(&path.split("__").next().unwrap_or_default()) {
            continue;
        }
        let mut place = &mut tree;
        for key in path.split("__") {
            if !place.is_object() {
                *place = Map::new().into();
            }
            place = &mut place[key];
        }
        *place = from_variable(value.clone());
    }
    if tree.is_null() {
        tree = Map::new().into();
    }
    typed(tree)
}

/// For a field that is a number or a boolean.
pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

pub(crate) fn parsed_some<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    parsed(deserializer).map(Some)
}

/// Reads an optional section that its key alone turns on: `grpc:` with no value gives the defaults.
pub(crate) fn listed<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer).map(|section| Some(section.unwrap_or_default()))
}

fn parse(text: &str) -> Result<Value, ConfigError> {
    // A snippet of the file in an error could show a token.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| ConfigError::at("YAML", error))
}

fn typed<T: DeserializeOwned>(tree: Value) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(tree).map_err(|error| ConfigError::at(error.path(), error.inner()))
}

/// A variable can hold a list or a map in YAML's bracket form.
fn from_variable(text: String) -> Value {
    let structure = text.starts_with(['[', '{']).then(|| from_text(&text).ok()).flatten();
    structure.unwrap_or(Value::String(text))
}

fn each_text(
    tree: &mut Value,
    visit: &mut impl FnMut(&mut Value) -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    match tree {
        Value::Null => Ok(()),
        Value::String(_) => visit(tree),
        Value::Array(items) => items.iter_mut().try_for_each(|item| each_text(item, visit)),
        Value::Object(members) => members.values_mut().try_for_each(|member| each_text(member, visit)),
        Value::Bool(_) | Value::Number(_) => {
            *tree = tree.to_string().into();
            Ok(())
        }
    }
}

fn expand(mut text: &str, environment: Environment) -> Result<String, ConfigError> {
    let mut out = String::new();
    while let Some((before, rest)) = text.split_once('$') {
        out.push_str(before);
        let Some((reference, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) else {
            out.push('$');
            text = rest.strip_prefix('$').unwrap_or(rest);
            continue;
        };
        let reference = reference.strip_prefix("env:").unwrap_or(reference);
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        // An unset variable without a default is an error. The Collector would use an empty value, which here
        // could become an empty token or tool list.
        let value =
            environment.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str()).or(default);
        let unset = || {
            ConfigError::at(
                format!("${{env:{name}}}"),
                "the variable is not set; set it, or give a default after `:-`",
            )
        };
        out.push_str(value.ok_or_else(unset)?);
        text = after;
    }
    Ok(out + text)
}
