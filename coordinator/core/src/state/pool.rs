//! A pool's items, and when two are the same thing.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::urls::is_loopback;
use laneway_proto::{PoolItem, PoolSpec};
use url::Url;

/// The `url` crate knows only the default ports of the web.
const DEFAULT_PORTS: [(&str, u16); 6] = [
    ("postgres", 5432),
    ("postgresql", 5432),
    ("mysql", 3306),
    ("redis", 6379),
    ("mongodb", 27017),
    ("ssh", 22),
];

pub struct Item {
    identity: String,
    /// True for a loopback address, of which each host has its own.
    pub is_per_host: bool,
    pub variables: BTreeMap<String, String>,
}

impl Item {
    /// What a lease holds while its lane has the item.
    pub fn claim(&self, host: &str) -> String {
        format!(
            "item {} {}",
            if self.is_per_host { host } else { "" },
            self.identity
        )
    }
}

/// The pool's items, with any that it lists twice counted once.
pub fn distinct(name: &str, pool: &PoolSpec) -> Vec<Item> {
    let mut seen = BTreeSet::new();
    pool.items
        .iter()
        .map(|item| prepare(name, item))
        .filter(|item| seen.insert(item.identity.clone()))
        .collect()
}

fn prepare(pool: &str, item: &PoolItem) -> Item {
    let variable = |name: String| name.to_ascii_uppercase().replace(['-', '.'], "_");
    let named = [("id", &item.id), ("url", &item.url)]
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    let fields = named.chain(item.fields.iter().map(|(field, value)| (&**field, value)));
    let mut variables: BTreeMap<_, _> = fields
        .map(|(field, value)| {
            (
                variable(format!("LANEWAY_POOL_{pool}_{field}")),
                value.clone(),
            )
        })
        .collect();
    let main = if item.url.is_empty() {
        &item.id
    } else {
        &item.url
    };
    variables.insert(variable(format!("LANEWAY_POOL_{pool}")), main.clone());
    let (identity, is_per_host) = if item.url.is_empty() {
        (format!("id {}", item.id), false)
    } else {
        identify(&item.url)
    };
    Item {
        identity,
        is_per_host,
        variables,
    }
}

/// The same text for all ways to write one URL, and whether it is on loopback.
fn identify(text: &str) -> (String, bool) {
    let text = text.trim().to_lowercase();
    let whole = if text.contains("://") {
        text.clone()
    } else {
        format!("http://{text}")
    };
    let Ok(url) = Url::parse(&whole) else {
        return (text.trim_end_matches('/').into(), false);
    };
    let (scheme, host) = (url.scheme(), url.host_str().unwrap_or(""));
    let usual = || {
        DEFAULT_PORTS
            .iter()
            .find(|(known, _)| *known == scheme)
            .map(|(_, port)| *port)
    };
    let port = url.port_or_known_default().or_else(usual).unwrap_or(0);
    let name = if ["localhost", "[::1]"].contains(&host) {
        "127.0.0.1"
    } else {
        host
    };
    let (path, rest) = (
        url.path().trim_end_matches('/'),
        &url[url::Position::AfterPath..],
    );
    (
        format!("{scheme}://{name}:{port}{path}{rest}"),
        is_loopback(host),
    )
}

#[cfg(test)]
mod tests {
    use super::identify;

    #[test]
    fn urls_are_the_same_whatever_the_case_slash_default_port_or_name_of_loopback() {
        let same = [
            (
                "HTTP://Staging.Example.com/App/",
                "http://staging.example.com:80/app",
            ),
            ("https://localhost", "https://127.0.0.1:443/"),
            ("localhost:5173", "http://127.0.0.1:5173"),
            ("postgres://LOCALHOST/db", "postgres://127.0.0.1:5432/db"),
        ];
        same.iter()
            .for_each(|(a, b)| assert_eq!(identify(a), identify(b)));
        let different = [
            ("http://a:1", "http://a:2"),
            ("http://a/x", "http://a/y"),
            ("http://a?x", "http://a?y"),
        ];
        different
            .iter()
            .for_each(|(a, b)| assert_ne!(identify(a), identify(b)));
        assert_eq!(
            ["http://localhost:1", "http://a"].map(|url| identify(url).1),
            [true, false]
        );
    }
}
