//! The paths of `guard`, written as in `.gitignore`: a name counts at any depth, and a folder
//! stands for all that is in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};
use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

pub struct Patterns(GlobSet);

fn globs(pattern: &str) -> Result<[Glob; 2], String> {
    let path = pattern.trim_end_matches('/');
    let anchored = path.strip_prefix("./").or(path.strip_prefix('/'));
    if pattern.starts_with('!') {
        return Err("starts with `!`; `guard.allow` is how to exempt a path".into());
    }
    if anchored
        .unwrap_or(path)
        .split('/')
        .any(|part| ["", ".", ".."].contains(&part))
    {
        return Err("is not a path inside the repository".into());
    }

    let path = anchored
        .or(path.contains('/').then_some(path))
        .map_or_else(|| format!("**/{path}"), String::from);
    let glob = |text: &str| {
        let built = GlobBuilder::new(text)
            .literal_separator(true)
            .backslash_escape(true)
            .build();
        built.map_err(|error| format!("is not a glob: {}", error.kind()))
    };
    Ok([glob(&path)?, glob(&format!("{path}/**"))?])
}

/// Says what is wrong with a pattern, in words that follow the pattern in a sentence.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    globs(pattern).map(drop)
}

impl Patterns {
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            for glob in globs(pattern)
                .map_err(|cause| anyhow!("the guard's pattern `{pattern}` {cause}"))?
            {
                set.add(glob);
            }
        }
        Ok(Self(set.build()?))
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.0.is_match(OsStr::from_bytes(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_at_any_depth_and_a_path_only_from_the_top() {
        let patterns = Patterns::new(&["CODEOWNERS", "docs/api/", "/*.lock"]).unwrap();
        let matches = |path: &str| patterns.matches(path.as_bytes());
        assert_eq!(
            [
                "CODEOWNERS",
                ".github/CODEOWNERS",
                "docs/api/a/b.md",
                "uv.lock"
            ]
            .map(matches),
            [true; 4]
        );
        assert_eq!(
            [
                "CODEOWNERS.md",
                "web/docs/api/a.md",
                "docs/api2",
                "web/uv.lock"
            ]
            .map(matches),
            [false; 4]
        );
    }
}
