//! A sandbox's token. It names one attempt and is signed, so that any coordinator can check it with
//! nothing stored.

use laneway_proto::AttemptRef;
use laneway_runtime::token::Secret;
use ring::hmac;

const PREFIX: &str = "sandbox";

#[derive(Clone)]
pub struct Passes(hmac::Key);

impl Passes {
    /// Makes the signing key from a token that every coordinator has.
    pub fn new(secret: &Secret) -> Self {
        Self(hmac::Key::new(
            hmac::HMAC_SHA256,
            secret.expose().as_bytes(),
        ))
    }

    pub fn issue(
        &self,
        AttemptRef {
            fence,
            batch,
            batch_uid,
            lane,
        }: &AttemptRef,
    ) -> String {
        let claim = format!("{PREFIX}.{fence}.{batch}.{batch_uid}.{lane}");
        let signature: String = hmac::sign(&self.0, claim.as_bytes())
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        format!("{claim}.{signature}")
    }

    pub fn check(&self, offered: &[u8]) -> Option<AttemptRef> {
        let [PREFIX, fence, batch, uid, lane, _] =
            str::from_utf8(offered).ok()?.split('.').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let attempt = AttemptRef {
            fence: fence.parse().ok()?,
            batch: batch.parse().ok()?,
            batch_uid: uid.into(),
            lane: lane.parse().ok()?,
        };
        Secret::new(&self.issue(&attempt))
            .matches(offered)
            .then_some(attempt)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_the_very_token_of_this_fleet_is_good(fence: u64, lane: u32, at: prop::sample::Index, change in 1u8..) {
            let (passes, attempt) = (Passes::new(&Secret::new("ours")), AttemptRef { fence, batch: 3, batch_uid: "ab".into(), lane });
            let mut token = passes.issue(&attempt).into_bytes();
            prop_assert_eq!(Passes::new(&Secret::new("theirs")).check(&token), None);
            prop_assert_eq!(passes.check(&token), Some(attempt));
            *at.get_mut(&mut token) ^= change;
            prop_assert_eq!(passes.check(&token), None);
        }
    }
}
