//! What a tier or a region adds to the price. The vendor's account settings can choose both, so the
//! reply decides.

use laneway_model::money::Usd;
use serde_json::Value;

/// A factor, in thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Premium(u64);

impl Premium {
    pub const NONE: Self = Self(1000);
    /// US-only inference at Anthropic, and OpenAI's regional endpoints.
    pub const REGION: Self = Self(1100);

    /// OpenAI's region is in its URL, and its tier is asked for by name.
    pub fn at_openai(url: &str, usage: Option<&Value>) -> Self {
        let host = url::Url::parse(url)
            .ok()
            .and_then(|url| url.host_str().map(String::from));
        let is_regional = host.is_some_and(|host| host.ends_with(".api.openai.com"));
        let Self(region) = if is_regional {
            Self::REGION
        } else {
            Self::NONE
        };
        let is_priority = usage
            .is_some_and(|it| matches!(it["service_tier"].as_str(), Some("priority" | "fast")));
        Self(if is_priority { 2 * region } else { region })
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
            Premium::at_openai(url, Some(&json!({ "service_tier": tier })))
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
