//! An isolated lane's own home: links to what it may see of the user's, and the user's settings for
//! package registries without their credentials.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use laneway_model::credentials::is_named_like_a_credential;
use laneway_runtime::encoding::decode;

use super::variables::is_a_url_with_a_login;
use crate::credentials;

const NPM_KEYS: [&str; 9] = [
    "cafile",
    "https-proxy",
    "ignore-scripts",
    "legacy-peer-deps",
    "noproxy",
    "proxy",
    "registry",
    "save-exact",
    "strict-ssl",
];
const PIP_KEYS: [&str; 9] = [
    "break-system-packages",
    "cert",
    "extra-index-url",
    "find-links",
    "index-url",
    "no-index",
    "proxy",
    "timeout",
    "trusted-host",
];

type Filter = fn(&str) -> String;

/// Fills a new folder. `shown` is what the lane may read, and `git_config` becomes its
/// `.gitconfig`.
pub fn make_home<'a>(
    home: &Path,
    shown: impl Iterator<Item = &'a PathBuf>,
    git_config: &str,
) -> io::Result<()> {
    fs::create_dir_all(home)?;
    if let Some(users) = std::env::home_dir() {
        link(home, &users, shown)?;
        copy_settings(home, &users)?;
    }
    write_new(home, ".gitconfig".as_ref(), git_config)
}

fn link<'a>(home: &Path, users: &Path, shown: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
    let mut names: Vec<&Path> = shown
        .filter_map(|path| path.strip_prefix(users).ok())
        .collect();
    names.sort();
    names.dedup_by(|inner, outer| inner.starts_with(*outer) && outer.parent().is_some());
    for name in names {
        let own = home.join(name);
        if name == Path::new(".local/lib") {
            add_user_packages(home, users, name)?;
        // The lane installs programs in its own `bin` folders, and finds the user's on its `PATH`.
        } else if !name.ends_with("bin") && name.parent().is_some() && users.join(name).exists() {
            fs::create_dir_all(own.parent().unwrap_or(home))?;
            std::os::unix::fs::symlink(users.join(name), own)?;
        }
    }
    Ok(())
}

/// Lets the lane import what `pip install --user` has installed, and install more.
fn add_user_packages(home: &Path, users: &Path, libraries: &Path) -> io::Result<()> {
    for python in fs::read_dir(users.join(libraries))?.flatten() {
        let packages = python.path().join("site-packages");
        if packages.is_dir() {
            let pointer = libraries
                .join(python.file_name())
                .join("site-packages/user.pth");
            write_new(home, &pointer, &format!("{}\n", packages.display()))?;
        }
    }
    Ok(())
}

fn copy_settings(home: &Path, users: &Path) -> io::Result<()> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from);
    let cargo = named("CARGO_HOME").unwrap_or_else(|| users.join(".cargo"));
    let config = named("XDG_CONFIG_HOME").unwrap_or_else(|| users.join(".config"));
    let npm = named("NPM_CONFIG_USERCONFIG").or_else(|| named("npm_config_userconfig"));
    let files: [(&str, PathBuf, Filter); 4] = [
        (
            ".npmrc",
            npm.unwrap_or_else(|| users.join(".npmrc")),
            |text| only_keys(text, &NPM_KEYS),
        ),
        (".pip/pip.conf", users.join(".pip/pip.conf"), |text| {
            only_keys(text, &PIP_KEYS)
        }),
        (
            ".config/pip/pip.conf",
            named("PIP_CONFIG_FILE").unwrap_or_else(|| config.join("pip/pip.conf")),
            |text| only_keys(text, &PIP_KEYS),
        ),
        (
            ".cargo/config.toml",
            cargo.join("config.toml"),
            cargo_settings,
        ),
    ];

    for (name, source, filter) in files {
        if let Some(text) = fs::read(source).ok().and_then(|bytes| decode(bytes).ok()) {
            write_new(home, name.as_ref(), &filter(&text))?;
        }
    }
    Ok(())
}

/// Writes a file in the new home, unless the user's own file is linked there.
fn write_new(home: &Path, name: &Path, text: &str) -> io::Result<()> {
    if name.ancestors().any(|part| home.join(part).is_symlink()) {
        return Ok(());
    }
    let path = home.join(name);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(path)?.write_all(text.as_bytes())
}

/// A registry's URL needs no query, so any query is taken for a token, whatever its key is called.
fn has_a_login(line: &str) -> bool {
    let is_suspect =
        |word: &str| is_a_url_with_a_login(word) || (word.contains("://") && word.contains('?'));
    line.split([' ', '\t', '=', '"', '\'', ',']).any(is_suspect)
        || !credentials::in_text(line).is_empty()
}

/// Keeps the sections of an INI file, and these keys. An indented line goes on with the value above
/// it.
fn only_keys(text: &str, keys: &[&str]) -> String {
    let mut kept = String::new();
    let mut is_wanted = false;
    for line in text.lines() {
        if !line.starts_with([' ', '\t']) {
            let key = line
                .split('=')
                .next()
                .unwrap_or("")
                .trim()
                .replace('_', "-");
            let is_a_scope = key.starts_with('@') && key.ends_with(":registry");
            is_wanted = (line.starts_with('[') || is_a_scope || keys.contains(&&*key))
                && !has_a_login(line);
        }
        if is_wanted && !has_a_login(line) {
            kept.extend([line, "\n"]);
        }
    }
    kept
}

/// Copies Cargo's settings without tokens, comments and the table of variables. A shared build
/// folder or compiler cache is left out too, since the lane cannot write it.
fn cargo_settings(text: &str) -> String {
    let mut kept = String::new();
    let mut table = "";
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') {
            table = line;
        }
        let is_left_out = |before_equals: &str| {
            let key = before_equals
                .trim_end()
                .rsplit(['.', ' ', '{', ','])
                .next()
                .unwrap_or("")
                .trim_matches('"');
            is_named_like_a_credential(key)
                || ["target-dir", "build-dir", "rustc-wrapper"].contains(&key)
        };
        let has_such_a_key = line.rsplit('=').skip(1).any(is_left_out);
        if !(table.starts_with("[env")
            || line.starts_with('#')
            || has_such_a_key
            || has_a_login(line))
        {
            kept.extend([line, "\n"]);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_for_registries_are_kept_without_their_credentials() {
        let npm = "registry=https://npm.example.test/\r\n//npm.example.test/:_authToken=x\r\n@a:registry=https://a.test\r\n\
                   @b:registry=https://me:x@b.test\r\nx\r\n";
        assert_eq!(
            only_keys(npm, &NPM_KEYS),
            "registry=https://npm.example.test/\n@a:registry=https://a.test\n"
        );

        let pip = "[global]\nextra_index_url =\n  https://a.test\n  https://x@b.test\npassword = x\n  x\n";
        assert_eq!(
            only_keys(pip, &PIP_KEYS),
            "[global]\nextra_index_url =\n  https://a.test\n"
        );

        let cargo = "[registries]\na = { index = \"https://a.test\", token = \"x\" }\n[registries.b]\n\
                     index = \"sparse+https://b.test\"\ntoken = \"x\"\n# x\n[env]\nA = \"x\"\n[build]\njobs = 2\n";
        let kept =
            "[registries]\n[registries.b]\nindex = \"sparse+https://b.test\"\n[build]\njobs = 2\n";
        assert_eq!(cargo_settings(cargo), kept);
    }
}
