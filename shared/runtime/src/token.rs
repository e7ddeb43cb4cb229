//! Tokens and passwords, which come from the environment or from files and never from flags.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use laneway_model::credentials::Role;
use laneway_proto::SecretRef;
use laneway_proto::secret_ref::Place;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use laneway_model::limits::ARGUMENT_BYTES;

#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// Reads the variable, or the file that `VARIABLE_FILE` names.
    pub fn from_env(variable: &str) -> Result<Option<Self>> {
        let get = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        match (get(variable), get(&format!("{variable}_FILE"))) {
            (Some(_), Some(_)) => bail!("both {variable} and {variable}_FILE are set; unset one"),
            (Some(value), None) => {
                let text = value
                    .to_str()
                    .map(str::trim)
                    .filter(|text| !text.is_empty());
                Ok(Some(Self::new(text.with_context(|| {
                    format!("{variable} is blank, or is not text")
                })?)))
            }
            (None, Some(path)) => Self::from_file(path.as_ref())
                .map(Some)
                .context(format!("{variable}_FILE")),
            (None, None) => Ok(None),
        }
    }

    /// Follows a reference from the fleet file.
    pub fn resolve(from: &SecretRef) -> Result<Self> {
        match from
            .place
            .as_ref()
            .context("the reference names no variable or file")?
        {
            Place::Env(name) => {
                let value = std::env::var(name)
                    .ok()
                    .filter(|value| !value.trim().is_empty());
                value
                    .map(|value| Self::new(&value))
                    .with_context(|| format!("the variable {name} is not set"))
            }
            Place::File(path) => {
                // A pipe or a device would never end.
                let is_plain = |found: std::fs::Metadata| {
                    found.is_file() && found.len() <= ARGUMENT_BYTES as u64
                };
                ensure!(
                    std::fs::metadata(path).map_or(true, is_plain),
                    "{path} is not a file of up to 128 KiB"
                );
                Self::from_file(path.as_ref())
            }
        }
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = crate::encoding::decode(bytes).with_context(|| path.display().to_string())?;
        ensure!(!text.trim().is_empty(), "{} is empty", path.display());
        Ok(Self::new(text.trim()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Takes the same time wherever the two differ.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.expose().as_bytes().ct_eq(offered).into()
    }
}

pub fn token_from_env(role: Role) -> Result<Option<Secret>> {
    let token = Secret::from_env(role.variable())?;
    let sendable = token.iter().all(|token| {
        token
            .expose()
            .bytes()
            .all(|b| b == b' ' || b.is_ascii_graphic())
    });
    ensure!(
        sendable,
        "the token in {} must be one line of printable ASCII",
        role.variable()
    );
    Ok(token)
}
