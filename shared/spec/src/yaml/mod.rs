//! Reads YAML or JSON so that each error has its place in the file.

mod fault;
mod field;
mod tree;

pub use fault::{Fault, FileError, Span};
pub use field::{Field, Words, choose, or_empty, unknown};
pub(crate) use tree::parse;
pub use tree::{Node, Text, Value};

/// Parses the text, and gives its tree to `read`.
pub fn read<T>(
    text: &str,
    file: &str,
    read: impl FnOnce(&Node) -> Result<T, Fault>,
) -> anyhow::Result<T> {
    let text = &*tree::escape_json(text);
    tree::parse(text)
        .and_then(|root| read(&root))
        .map_err(|fault| fault.locate(file, text).into())
}
