//! What a tier or a region adds to the price. The vendor's account settings can choose both, so the
//! reply decides.

use laneway_model::money::Usd;
use serde_json::Value;

use super::Dialect;

/// A factor, in thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Premium(u64);

impl Premium {
    const NONE: Self = Self(1000);
    /// US-only inference at Anthropic, and OpenAI's regional endpoints.
    const REGION: Self = Self(1100);

    /// Returns the most that a first call may come to. OpenAI's region is in its URL, and its tier
    /// is asked for by name.
    pub fn before_any_reply(dialect: Dialect, url: &str) -> Self {
        match dialect {
            Dialect::Messages => Self::REGION,
            Dialect::Responses => Self::of_reply(dialect, url, &Value::Null),
        }
    }

    /// Reads the premium from a reply's `usage`, which has its `service_tier` too.
    pub fn of_reply(dialect: Dialect, url: &str, usage: &Value) -> Self {
        match dialect {
            Dialect::Messages => match usage["inference_geo"].as_str() {
                None | Some("" | "global" | "not_available") => Self::NONE,
                Some(_) => Self::REGION,
            },
            Dialect::Responses => {
                let host = url::Url::parse(url)
                    .ok()
                    .and_then(|url| url.host_str().map(String::from));
                let is_regional = host.is_some_and(|host| host.ends_with(".api.openai.com"));
                let Self(region) = if is_regional {
                    Self::REGION
                } else {
                    Self::NONE
                };
                let is_priority =
                    matches!(usage["service_tier"].as_str(), Some("priority" | "fast"));
                Self(if is_priority { 2 * region } else { region })
            }
        }
    }

    pub fn on(self, cost: Usd) -> Usd {
        Usd(cost.0.saturating_mul(self.0).div_ceil(1000))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_regional_endpoint_and_the_priority_tier_multiply() {
        let of = |url, tier| {
            Premium::of_reply(Dialect::Responses, url, &json!({ "service_tier": tier }))
                .on(Usd(100))
                .0
        };
        let usual = "https://api.openai.com/v1";
        let regional = "https://eu.api.openai.com/v1";
        assert_eq!(
            [
                of(usual, "default"),
                of(regional, "default"),
                of(regional, "priority")
            ],
            [100, 110, 220]
        );
    }
}
