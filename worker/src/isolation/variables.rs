//! What the worker's environment has that an isolated lane must not get.

use std::path::PathBuf;

use laneway_model::credentials::is_named_like_a_credential;

use crate::credentials;

/// These variables lead to key agents, to services that act for the user, or to the credentials of
/// git and other tools.
const GATEWAYS: [&str; 19] = [
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CREDENTIALS_DIRECTORY",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_CONFIG",
    "DOCKER_HOST",
    "GH_CONFIG_DIR",
    "GIT_ASKPASS",
    "GIT_CONFIG_GLOBAL",
    "GNUPGHOME",
    "KUBECONFIG",
    "NETRC",
    "PGPASSFILE",
    "SSH_ASKPASS",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];
/// These variables move the user's settings and data out of the home. Without them, tools use the
/// lane's own home.
const SETTINGS: [&str; 10] = [
    "CARGO_HOME",
    "GRADLE_USER_HOME",
    "NPM_CONFIG_USERCONFIG",
    "PIP_CONFIG_FILE",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "ZDOTDIR",
];
/// These variables name folders that a tool writes, and that the lane could not write.
const CACHES: [&str; 13] = [
    "CARGO_TARGET_DIR",
    "CCACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "GOPATH",
    "NPM_CONFIG_CACHE",
    "NPM_CONFIG_PREFIX",
    "PIP_CACHE_DIR",
    "SCCACHE_DIR",
    "TEMP",
    "TMP",
    "UV_CACHE_DIR",
    "YARN_CACHE_FOLDER",
];

/// True if an isolated lane goes without this variable of its worker, unless it names it.
pub fn is_withheld(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    // Without its proxy, a lane has no network.
    let has_a_login = !name.ends_with("_PROXY")
        && (value.split_whitespace().any(is_a_url_with_a_login)
            || !credentials::in_variable(&name, value).is_empty());
    let is_listed = GATEWAYS
        .iter()
        .chain(&SETTINGS)
        .chain(&CACHES)
        .any(|listed| *listed == name);
    let sets_git = name.starts_with("GIT_CONFIG_") && !name.ends_with("SYSTEM");
    is_listed
        || sets_git
        || has_a_login
        || is_named_like_a_credential(&name)
        || names_a_credentials_file(&name)
}

/// True for a URL with a password. Over HTTP a user's name counts too, since a token may stand in
/// its place.
pub fn is_a_url_with_a_login(text: &str) -> bool {
    let has_one = |url: url::Url| {
        url.password().is_some() || (url.scheme().contains("http") && url.username() != "")
    };
    url::Url::parse(text).is_ok_and(has_one)
}

fn names_a_credentials_file(name: &str) -> bool {
    ["_FILE", "_PATH"]
        .iter()
        .filter_map(|ending| name.strip_suffix(ending))
        .any(is_named_like_a_credential)
}

/// Returns the paths that the worker's variables name as the places of credentials, each with its
/// variable.
pub fn private_paths() -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        let upper = name.to_uppercase();
        let is_listed = GATEWAYS
            .iter()
            .chain(&SETTINGS)
            .any(|listed| *listed == upper)
            && !upper.ends_with("ASKPASS");
        if is_listed || is_named_like_a_credential(&upper) || names_a_credentials_file(&upper) {
            let paths =
                std::env::split_paths(&value).filter(|path| path.is_absolute() && path.exists());
            // A password may begin with a slash, and git's settings are turned off with
            // `/dev/null`.
            let paths =
                paths.filter(|path| path.components().count() > 2 && !path.starts_with("/dev"));
            found.extend(paths.map(|path| (name.clone(), path)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_the_ways_to_them_are_withheld_and_a_proxy_is_not() {
        let withheld = [
            ("AWS_SECRET_ACCESS_KEY", "x"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "/x"),
            ("npm_config_userconfig", "/x"),
            ("GIT_CONFIG_VALUE_0", "Authorization: x"),
            ("DATABASE_URL", "postgres://app:word@db/app"),
            (
                "PIP_EXTRA_INDEX_URL",
                "https://example.test/a https://token@example.test/b",
            ),
        ];

        let passed = [
            ("https_proxy", "http://me:word@proxy:3128"),
            ("DATABASE_URL", "postgres://app@db/app"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("SSL_CERT_FILE", "/x"),
            ("GIT_AUTHOR_NAME", "x"),
        ];
        assert_eq!(
            withheld.map(|(name, value)| is_withheld(name, value)),
            [true; 6]
        );
        assert_eq!(
            passed.map(|(name, value)| is_withheld(name, value)),
            [false; 5]
        );
    }
}
