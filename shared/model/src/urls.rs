//! Checks on URLs and host names.

use std::net::IpAddr;

/// Accepts an http or https URL. The error goes after the URL in a sentence.
pub fn check_url(text: &str) -> Result<(), String> {
    match url::Url::parse(text) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) && text.len() <= 2048 => Ok(()),
        Ok(_) | Err(_) => Err("is not an http or https URL".into()),
    }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || bare(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A host without the brackets that a URL puts around an IPv6 address.
pub fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
