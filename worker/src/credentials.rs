//! Guesses which parts of a variable's value, or of a line of settings, are credentials.
//!
//! Withholding a variable from an isolated lane, masking a log and guarding a push all go by these
//! guesses, so that the three cannot disagree.

use std::path::Path;
use std::sync::LazyLock;

use laneway_model::credentials::is_named_like_a_credential;
use regex::Regex;

use crate::repo::guards::well_known_tokens;

/// A word that ends a key in one of these ways makes any value a credential.
const SURE_ENDINGS: [&str; 8] = [
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "apikey",
    "authorization",
];
/// These words have other meanings too, so their value counts only if it is long.
const DOUBTFUL_WORDS: [&str; 9] = [
    "key",
    "pass",
    "auth",
    "pat",
    "sig",
    "signature",
    "credential",
    "credentials",
    "cookie",
];
const SHORTEST_DOUBTFUL: usize = 8;
/// A header or a part of a webhook's path that is this long counts whatever its name is.
const SHORTEST_UNNAMED: usize = 16;
/// A URL's user name that is this long is a token.
const SHORTEST_TOKEN_AS_USER: usize = 32;
/// Switches, levels of logging, and the published password of every Java trust store.
const HARMLESS: [&str; 16] = [
    "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "trace", "debug", "info",
    "warn", "error", "changeit",
];
const WEBHOOK_ADDRESSES: [&str; 4] = [
    "hooks.slack.com/",
    "/api/webhooks/",
    ".webhook.office.com/",
    "hooks.zapier.com/",
];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Matches what comes before a value: `key=`, `key: `, `"key":` or `--key `.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?<key>[[:word:].-]+)(?:["']?\s*=\s*|["']:\s*|:\s+)|(?<flag>--[[:word:].-]+)\s+"#)
});
/// Matches the login of a URL anywhere in a text, or that of a Go program's address for MySQL.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"://(?<user>[^\s/:@]*)(?::(?<password>[^\s/]+))?@|^[[:word:].-]+:(?<bare>\S+)@(?:tcp|unix)\(",
    )
});
static AUTHORIZATION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?i:bearer|basic|token)(?:\s+|%20)"));

/// Returns the credentials in one variable: its whole value, or parts of it.
pub fn in_variable(name: &str, value: &str) -> Vec<String> {
    if is_a_path(value) {
        return Vec::new();
    }
    let mut found = in_text(value);
    let upper = name.to_uppercase();

    if is_named_like_a_credential(name) {
        found.extend([value, &AUTHORIZATION.replace(value, "")].map(String::from));
    }
    if upper.contains("WEBHOOK") || upper.split('_').any(|word| word == "HOOK") {
        found.extend(value.split([' ', ',']).flat_map(in_webhook));
    }

    // Vendors name the header for their key as they like, as in `x-honeycomb-team`.
    if upper.ends_with("HEADERS") {
        let values = value
            .split([',', '\n'])
            .filter_map(|header| Some(header.split_once(['=', ':'])?.1.trim()));
        found.extend(
            values
                .filter(|it| it.len() >= SHORTEST_UNNAMED && !is_a_path(it))
                .map(String::from),
        );
    }
    found
}

/// Returns the credentials that a text gives away by itself, whatever its variable or file is
/// called.
pub fn in_text(text: &str) -> Vec<String> {
    let mut found = well_known_tokens(text);

    // Most variables have none of these, and every worker would pay to compile the patterns.
    if !text.contains(['=', '@', ' ']) && !text.contains("\":") && !text.contains("://") {
        return found;
    }

    for login in LOGIN.captures_iter(text) {
        let password = login.name("password").or(login.name("bare"));
        let token = login
            .name("user")
            .filter(|user| user.len() >= SHORTEST_TOKEN_AS_USER);
        found.extend(
            password
                .into_iter()
                .chain(token)
                .map(|part| part.as_str().to_owned()),
        );
    }

    for key in KEY.captures_iter(text) {
        let name = key
            .name("key")
            .or(key.name("flag"))
            .map_or("", |name| name.as_str());
        let value = value_at(&text[key.get_match().end()..], name.starts_with('-'));
        if is_a_credential(name, value) {
            found.push(value.into());
        }
    }

    let words = text.split([' ', '\t', '\n', ',', '"', '\'', '=']);
    found.extend(
        words
            .filter(|word| WEBHOOK_ADDRESSES.iter().any(|it| word.contains(it)))
            .flat_map(in_webhook),
    );

    // A program prints the password that it took from a URL without the URL's escapes.
    let decoded: Vec<String> = found
        .iter()
        .filter(|it| it.contains('%'))
        .filter_map(|it| unescape(it))
        .collect();
    [found, decoded].concat()
}

/// Returns the credentials in an agent's settings, which are JSON or TOML.
pub fn in_settings(text: &str) -> Vec<String> {
    fn walk(name: &str, value: &serde_json::Value, found: &mut Vec<String>) {
        use serde_json::Value;
        match value {
            Value::String(text) => found.extend(in_variable(name, text)),
            Value::Array(items) => items.iter().for_each(|item| walk("", item, found)),
            Value::Object(fields) => fields
                .iter()
                .for_each(|(name, value)| walk(name, value, found)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    let mut found = Vec::new();
    match serde_json::from_str(text) {
        Ok(settings) => walk("", &settings, &mut found),
        Err(_) => {
            for key in KEY.captures_iter(text) {
                let name = key.name("key").map_or("", |name| name.as_str());
                let rest = &text[key.get_match().end()..];
                if rest.starts_with(['"', '\'']) {
                    found.extend(in_variable(name, value_at(rest, false)));
                }
            }
            found.extend(in_text(text));
        }
    }

    // A setting such as `env_key` only names the variable that has the credential.
    let names_a_variable = |text: &str| {
        text.contains('_') && text.bytes().all(|b| b == b'_' || b.is_ascii_uppercase())
    };
    found.retain(|text| !names_a_variable(text));
    found
}

fn is_a_path(text: &str) -> bool {
    text.starts_with('/') && Path::new(text).exists()
}

/// Returns the value that `rest` starts with, without quotes or a scheme such as `Bearer`.
/// The value of a command-line option ends only at a space.
fn value_at(rest: &str, is_an_option: bool) -> &str {
    let quote = rest
        .chars()
        .next()
        .filter(|first| ['"', '\''].contains(first));
    let rest = if quote.is_some() { &rest[1..] } else { rest };
    let rest = &rest[AUTHORIZATION.find(rest).map_or(0, |scheme| scheme.end())..];

    let is_the_end = |next: char| match quote {
        Some(quote) => next == quote,
        None => {
            next.is_whitespace() || "\"'".contains(next) || (!is_an_option && "&;,".contains(next))
        }
    };
    rest.split(is_the_end).next().unwrap_or_default()
}

fn is_a_credential(key: &str, value: &str) -> bool {
    let is_a_reference =
        value.starts_with(['$', '{', '[']) || value.starts_with("--") || value.contains(":/");
    if value.is_empty()
        || is_a_reference
        || is_a_path(value)
        || HARMLESS.contains(&&*value.to_lowercase())
    {
        return false;
    }

    // Only the last word says what the value is: `proxyPassword` is a credential, `tokenUrl` is
    // not.
    let word = key.rsplit(['.', '-', '_']).next().unwrap_or(key);
    let hump = word
        .rfind(char::is_uppercase)
        .map_or(word, |at| &word[at..]);
    let is_doubtful = [word, hump]
        .iter()
        .any(|it| DOUBTFUL_WORDS.contains(&&*it.to_lowercase()));

    // `LS_COLORS` has keys such as `*.key`.
    let is_a_pattern = key.starts_with('.');

    let is_sure = SURE_ENDINGS
        .iter()
        .any(|ending| word.to_lowercase().ends_with(ending));
    !is_a_pattern && (is_sure || (is_doubtful && value.len() >= SHORTEST_DOUBTFUL))
}

/// Whoever knows a webhook's URL may post to it, so the URL and its long parts are the credential.
fn in_webhook(text: &str) -> Vec<String> {
    let Ok(url) = url::Url::parse(text) else {
        return Vec::new();
    };
    if !url.scheme().starts_with("http") || (url.path() == "/" && url.query().is_none()) {
        return Vec::new();
    }
    let parts = url.path().split('/').chain(
        url.query()
            .into_iter()
            .flat_map(|query| query.split(['&', '='])),
    );
    parts
        .filter(|part| part.len() >= SHORTEST_UNNAMED)
        .chain([text])
        .map(String::from)
        .collect()
}

fn unescape(text: &str) -> Option<String> {
    let field = text
        .replace('+', "%2B")
        .replace('=', "%3D")
        .replace('&', "%26");
    url::form_urlencoded::parse(field.as_bytes())
        .next()
        .map(|(text, _)| text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "made-up-0123456789";

    #[test]
    fn a_credential_is_found_inside_a_url_an_option_a_header_or_a_connection_string() {
        let variables = [
            (
                "DATABASE_URL",
                "postgres://h/x?sslmode=require&password=@@&a=b",
            ),
            ("DATABASE_URL", "jdbc:postgresql://app:@@@h/x"),
            ("DSN", "host=h password='@@' dbname=x"),
            ("DSN", "app:@@@tcp(h:3306)/x"),
            ("STORAGE", "AccountName=a;AccountKey=@@;Suffix=b"),
            ("BLOB", "https://h/c?sv=1&sig=@@"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,authorization=Bearer @@"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20@@"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-team=@@"),
            ("JAVA_TOOL_OPTIONS", "-Xmx1g -Dhttp.proxyPassword=@@ -Da=b"),
            ("TOOL_FLAGS", "--verbose --api-token @@"),
            ("SETTINGS", r#"{"user":"a","client_secret":"@@"}"#),
            ("SLACK_WEBHOOK_URL", "https://chat.test/services/T0/@@"),
            ("ALERTS", "https://hooks.slack.com/services/T0/B0/@@"),
        ];
        for (name, value) in variables {
            assert!(
                in_variable(name, &value.replacen("@@", SECRET, 1)).contains(&SECRET.into()),
                "{value}"
            );
        }
        assert!(in_variable("DATABASE_URL", "postgres://a:b%40c+d@h").contains(&"b@c+d".into()));
    }

    #[test]
    fn an_ordinary_variable_has_none() {
        let variables = [
            ("PATH", "/opt/token:/usr/bin"),
            ("LS_COLORS", "rs=0:*.key=01;31:*.pwd=00;90:"),
            ("RUST_LOG", "app::token=debug,auth=trace"),
            (
                "JAVA_TOOL_OPTIONS",
                "-Xmx1g -Dhttp.proxyHost=proxy -Djavax.net.ssl.trustStorePassword=changeit",
            ),
            ("DATABASE_URL", "postgres://app@h/x?sslmode=require"),
            ("MAKEFLAGS", "-j4 --jobserver-auth=3,4"),
            (
                "OPTIONS",
                "-DtokenUrl=https://h/token --no-password --quiet",
            ),
            ("https_proxy", "http://proxy:3128"),
            ("WEBHOOK_PORT", "8080"),
        ];
        for (name, value) in variables {
            assert_eq!(in_variable(name, value), [""; 0], "{value}");
        }
    }

    #[test]
    fn settings_give_their_tokens_and_not_the_names_of_variables() {
        let json = format!(
            r#"{{"model": "a-long-name-of-a-model", "env": {{"SERVICE_KEY": "{SECRET}"}}}}"#
        );
        let toml = format!(
            "env_key = \"OPENAI_API_KEY\"\nheaders = {{ Authorization = \"Bearer {SECRET}\" }}\n"
        );
        for text in [json, toml] {
            let mut found = in_settings(&text);
            found.dedup();
            assert_eq!(found, [SECRET], "{text}");
        }
    }
}
