//! The entries of a lane's `network`, and which hosts each lets it reach.

use url::Host;

use crate::urls::bare;

/// A host, or all hosts below a domain, on one port or on any.
#[derive(Clone, Debug, PartialEq)]
pub struct HostRule {
    host: String,
    is_a_wildcard: bool,
    port: Option<u16>,
}

/// One spelling for each host, whatever its case or its script.
fn normal(host: &str) -> Option<String> {
    let host = Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
    Some(host.to_string()).filter(|host| host.len() <= 253 && host.chars().all(is_plain))
}

impl HostRule {
    /// The error goes after the entry in a sentence.
    pub fn parse(text: &str) -> Result<Self, String> {
        let wrong = || "is not a host; write `example.com`, `*.example.com` or `example.com:443`";
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| wrong())?)),
            None => (text, None),
        };
        let domain = host.strip_prefix("*.");
        let rule = Self {
            host: normal(domain.unwrap_or(host)).ok_or_else(wrong)?,
            is_a_wildcard: domain.is_some(),
            port,
        };

        if rule.is_of_the_worker() && port.is_none_or(|port| port < 1024) {
            return Err(
                "is the worker itself; give it a port from 1024, as in `localhost:5432`".into(),
            );
        }
        Ok(rule)
    }

    fn is_of_the_worker(&self) -> bool {
        !self.is_a_wildcard && ["localhost", "127.0.0.1"].contains(&&*self.host)
    }

    /// The port of the worker's own loopback that this names. No program sends that to a proxy.
    pub fn worker_port(&self) -> Option<u16> {
        self.port.filter(|_| self.is_of_the_worker())
    }

    pub fn allows(&self, host: &str, port: u16) -> bool {
        let Some(host) = normal(host) else {
            return false;
        };
        let is_named = match host.strip_suffix(&self.host) {
            Some(rest) if self.is_a_wildcard => {
                rest.ends_with('.') && bare(&host).parse::<std::net::IpAddr>().is_err()
            }
            Some(rest) => rest.is_empty(),
            None => false,
        };
        is_named && self.port.is_none_or(|own| own == port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(rule: &str, host: &str, port: u16) -> bool {
        HostRule::parse(rule).unwrap().allows(host, port)
    }

    #[test]
    fn a_rule_names_one_host_or_those_below_it_however_they_are_spelt() {
        assert!(allows("Example.test", "example.TEST.", 22));
        assert!(allows("*.example.test:443", "a.b.example.test", 443));
        assert!(allows("bücher.test", "xn--bcher-kva.test", 80));
        assert!(allows("[fd00::1]", "[fd00:0::1]", 80));

        assert!(!allows("example.test", "a.example.test", 443));
        assert!(!allows("example.test", "badexample.test", 443));
        assert!(!allows("*.example.test", "badexample.test", 443));
        assert!(!allows("*.example.test", "example.test", 443));
        assert!(!allows("example.test:443", "example.test", 80));
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in [
            "",
            "*",
            "a.*.test",
            "https://a.test",
            "a.test/x",
            "a.test:x",
            "a, b",
            "10.0.0.0/8",
            "localhost",
            "localhost:80",
        ] {
            assert!(HostRule::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_other_name_passes_for_a_listed_one(before in "[a-z.@/:%-]{0,4}", after in "[a-z.@/:#-]{0,4}") {
            let is_the_same = before.is_empty() && ["", "."].contains(&&*after);
            prop_assert_eq!(allows("example.test", &format!("{before}example.test{after}"), 443), is_the_same);
        }
    }
}
