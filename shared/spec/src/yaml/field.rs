//! Reads one field's value as the type that it should have.

use std::borrow::Cow;

use laneway_model::ids::check_id;
use laneway_model::money::Usd;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema, schema_for};

use super::{Fault, Node, Text, Value};

#[derive(Clone, JsonSchema)]
#[schemars(untagged)]
pub enum Words {
    One(Text),
    List(Vec<Text>),
}

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

/// A key of a mapping, with its value. A field with no value counts as absent.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a Text,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn text(&self) -> Result<Option<Text>, Fault> {
        (!self.node.is_null())
            .then(|| self.node.text(&format!("`{}`", self.key)))
            .transpose()
    }

    pub fn words(&self) -> Result<Option<Words>, Fault> {
        match self.node.value {
            Value::List(_) => Ok(Some(Words::List(
                self.node.texts(&format!("`{}`", self.key))?,
            ))),
            Value::Null | Value::Text(_) | Value::Map(_) => Ok(self.text()?.map(Words::One)),
        }
    }

    pub fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
        let parse = |text: Text| {
            parse(&text).map_err(|cause| text.span.fault(format!("`{}: {text}` {cause}", self.key)))
        };
        self.text()?.map(parse).transpose()
    }

    pub fn checked(&self, check: fn(&str) -> Result<(), String>) -> Result<Option<Text>, Fault> {
        Ok(self.parse(check)?.and(self.text()?))
    }

    pub fn dollars(&self) -> Result<Option<Usd>, Fault> {
        self.cap("dollars", Usd::parse)
    }

    /// Reads a cap in minutes, and returns it in microseconds.
    pub fn minutes(&self) -> Result<Option<u64>, Fault> {
        self.cap("minutes", laneway_model::units::parse_minutes)
    }

    /// Reads a cap. An empty value is refused, since it is most likely a template's unset variable
    /// and must not lift the cap.
    fn cap<T>(&self, unit: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
        let empty = || {
            self.key
                .span
                .fault(format!("`{}` has no value", self.key))
                .hint(format!("give {unit}, or leave it out"))
        };
        self.parse(parse)?.map(Some).ok_or_else(empty)
    }

    pub fn id(&self) -> Result<Option<Text>, Fault> {
        self.checked(check_id)
    }

    /// Reads a list. A single value counts as a list of one item.
    pub fn list(&self) -> Result<Vec<Text>, Fault> {
        self.node.texts(&format!("`{}`", self.key))
    }

    /// The fields of the mapping that is this field's value.
    pub fn fields(&self) -> Result<impl Iterator<Item = Field<'a>> + use<'a>, Fault> {
        let entries = self.node.entries(&format!("`{}`", self.key), "field")?;
        Ok(entries.iter().map(|(key, node)| Field { key, node }))
    }

    pub fn whole_number(&self, least: u32, most: u32) -> Result<Option<u32>, Fault> {
        self.parse(|text| {
            // Some programs write every JSON number as a fraction.
            let number = text
                .trim()
                .strip_suffix(".0")
                .unwrap_or(text.trim())
                .parse()
                .ok();
            number
                .filter(|number| (least..=most).contains(number))
                .ok_or_else(|| match most {
                    u32::MAX => format!("is not a whole number of {least} or more"),
                    _ => format!("is not a whole number from {least} to {most}"),
                })
        })
    }
}

pub fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices
        .iter()
        .find(|(known, _)| *known == word)
        .map(|(_, choice)| *choice)
        .ok_or_else(|| {
            let words = choices.iter().map(|(word, _)| *word);
            let hint = laneway_model::text::did_you_mean(word, words.clone());
            format!(
                "is not one of {}{hint}",
                words.collect::<Vec<_>>().join(", ")
            )
        })
}

pub fn unknown<Fields: JsonSchema>(key: &Text, what: &str) -> Fault {
    let schema = schema_for!(Fields);
    let known = || {
        schema.as_value()["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str())
    };
    let all = format!("the fields are {}", known().collect::<Vec<_>>().join(", "));
    key.span
        .fault(format!("unknown field `{key}` in {what}"))
        .hint(all)
        .suggest(key, known())
}

/// A value that was left out is an empty string on the wire.
pub fn or_empty(text: Option<Text>) -> String {
    text.map(|text| text.text.to_string()).unwrap_or_default()
}
