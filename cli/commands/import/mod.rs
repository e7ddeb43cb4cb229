//! `laneway import` prints the batch file that another format turns into.

mod issues;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use laneway_proto::ForgeKind;
use laneway_spec::import::{Imported, wfformat};
use serde_json::{Map, Value};

use crate::global::Global;
use crate::out;

#[derive(clap::Subcommand)]
pub enum Format {
    /// GitHub issues, from a file or from the API: each open one becomes an agent lane
    Github(Box<issues::Args>),
    /// The same, for Gitea and Forgejo
    Gitea(Box<issues::Args>),
    /// A WfCommons workflow (WfFormat 1.5): each task becomes a lane that sleeps for the task's run
    /// time
    Wfformat {
        /// The JSON file, gzipped or not, or - for standard input
        file: PathBuf,
        /// Multiplies every run time
        #[arg(long, value_name = "X", default_value = "1", value_parser = parse_scale)]
        time_scale: f64,
    },
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale: &f64| scale.is_finite() && *scale >= 0.0)
        .ok_or("is not a number of 0 or more")
}

pub async fn import(format: Format, global: &Global) -> Result<()> {
    let Imported { mut head, lanes } = match format {
        Format::Github(args) => issues::import(*args, ForgeKind::Github).await?,
        Format::Gitea(args) => issues::import(*args, ForgeKind::Gitea).await?,
        Format::Wfformat { file, time_scale } => wfformat::read(&file, time_scale)?,
    };
    head.insert("lanes".into(), lanes.into());
    let mut text = String::new();

    if global.json {
        writeln!(text, "{}", Value::Object(head))?;
    } else {
        write_yaml(&head, 0, &mut text)?;
    }

    out::write(escaped(&text).as_bytes());
    Ok(())
}

/// Writes mappings as YAML blocks and all other values as JSON, whose quoting is always valid YAML.
fn write_yaml(fields: &Map<String, Value>, depth: usize, text: &mut String) -> std::fmt::Result {
    for (key, value) in fields {
        let is_special = [
            "", "y", "n", "no", "on", "off", "yes", "null", "true", "false",
        ]
        .contains(&&**key);
        let is_a_field = !is_special
            && key
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        write!(text, "{:1$}", "", 2 * depth)?;
        if is_a_field {
            write!(text, "{key}:")
        } else {
            write!(text, "{}:", Value::from(&**key))
        }?;
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                writeln!(text).and_then(|()| write_yaml(inner, depth + 1, text))
            }
            _ => writeln!(text, " {value}"),
        }?;
    }
    Ok(())
}

/// Escapes the characters that JSON allows in a string, but that YAML refuses or a terminal would
/// obey.
fn escaped(text: &str) -> std::borrow::Cow<'_, str> {
    let is_odd = |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut clean = String::new();
    let mut done = 0;
    for (at, odd) in text.char_indices().filter(|(_, c)| is_odd(*c)) {
        _ = write!(clean, "{}\\u{:04x}", &text[done..at], u32::from(odd));
        done = at + odd.len_utf8();
    }
    if done == 0 {
        text.into()
    } else {
        (clean + &text[done..]).into()
    }
}
