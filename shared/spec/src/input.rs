//! Reads a text file that a user names, gzipped or not. The name `-` means standard input.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use laneway_model::limits::BATCH_BYTES;
use laneway_runtime::encoding::decode;

use crate::yaml::FileError;

pub fn name(file: &Path) -> String {
    if file == Path::new("-") {
        "(standard input)".into()
    } else {
        file.display().to_string()
    }
}

pub fn read_text(file: &Path) -> Result<String> {
    let name = name(file);
    let too_large = || FileError::bare(&name, 1, "the file is above the limit of 256 MiB");
    let read = |source: &mut dyn Read| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        source
            .take(BATCH_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        if bytes.len() > BATCH_BYTES {
            Err(too_large().into())
        } else {
            Ok(bytes)
        }
    };

    let mut bytes = if file == Path::new("-") {
        read(&mut std::io::stdin())?
    } else {
        let mut source =
            std::fs::File::open(file).with_context(|| format!("cannot read {name}"))?;
        if source
            .metadata()
            .is_ok_and(|found| found.len() > BATCH_BYTES as u64)
        {
            return Err(too_large().into());
        }
        read(&mut source)?
    };

    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = read(&mut flate2::read::MultiGzDecoder::new(&bytes[..]))?;
    }

    Ok(decode(bytes).map_err(|error| FileError::bare(&name, error.line, error.cause))?)
}

/// Reads a certificate or a key, and refuses a file that is not PEM.
pub fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let text = read_text(file)?;
    anyhow::ensure!(
        text.contains("-----BEGIN "),
        "{} is not a PEM file",
        file.display()
    );
    Ok(text.into_bytes())
}
