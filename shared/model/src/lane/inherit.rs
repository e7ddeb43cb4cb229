//! What a lane that a result adds takes over from its parent, whatever the result says.
//!
//! Each part is taken apart without `..`, so that a new field does not compile until it has a rule
//! here. A field that is bound to `_` is the child's own choice.

use laneway_proto::Land;

use super::{Landing, Lane, Needs, Policy, Work};
use crate::credentials::is_named_like_a_credential;

impl Lane {
    /// Binds this new lane to its parent's limits, or says which one it asks to pass.
    pub fn bind_to(&mut self, parent: &Self) -> Result<(), String> {
        self.provenance.is_added_by_agent = parent.is_by_agent();
        self.bind_landing(parent)?;
        self.bind_work(parent)?;
        self.bind_needs(parent);
        self.bind_policy(parent);
        Ok(())
    }

    /// A child's work may go no further than its parent's, or it would get past review.
    pub(super) fn may_land_child(&self, land: Land) -> bool {
        land <= self.landing.land
    }

    fn bind_landing(&mut self, parent: &Self) -> Result<(), String> {
        // The limit on `land` is in `may_land_child`.
        let Landing {
            base,
            keep,
            reviewers,
            proves,
            land: _,
            workspace: _,
            is_unstacked: _,
            issue: _,
        } = &parent.landing;

        if !parent.may_land_child(self.landing.land) {
            return Err(format!(
                "it adds `{}` with a `land` that goes further than its own",
                self.id
            ));
        }
        self.landing.base.clone_from(base);
        self.landing.keep.clone_from(keep);
        if self.landing.land != Land::None {
            self.landing.proves |= proves;
            if !reviewers.is_empty() {
                self.landing.reviewers.clone_from(reviewers);
            }
        }
        Ok(())
    }

    fn bind_work(&mut self, parent: &Self) -> Result<(), String> {
        // The parent's `env`, `setup`, `verify` and inherited checks come over together, as its
        // checks.
        let Work {
            secrets,
            pass_env,
            env: _,
            setup: _,
            verify: _,
            inherited_checks: _,
            task: _,
            database: _,
            evidence: _,
            done_if: _,
            after: _,
            outputs: _,
        } = &parent.work;
        let id = &self.id;

        if let Some(secret) = self
            .work
            .secrets
            .iter()
            .find(|secret| !secrets.contains(secret))
        {
            return Err(format!(
                "it adds `{id}` with the secret `{secret}`, which it does not have itself"
            ));
        }
        let is_a_further_credential =
            |name: &&String| is_named_like_a_credential(name) && !pass_env.contains(name);
        if let Some(name) = self.work.pass_env.iter().find(is_a_further_credential) {
            return Err(format!(
                "it adds `{id}` with `{name}` in `pass_env`, which it does not have itself"
            ));
        }

        let own = self.own_check();
        self.work.inherited_checks = parent.checks();
        self.work.inherited_checks.retain(|check| *check != own);
        Ok(())
    }

    fn bind_needs(&mut self, parent: &Self) {
        // The fleet file limits the accounts and pools, as it does for any lane of this owner.
        let Needs {
            cost_max,
            isolate,
            network,
            cpus: _,
            memory: _,
            labels: _,
            place: _,
            accounts: _,
            pools: _,
            locks: _,
            prefix: _,
            cost_estimate: _,
            is_maintenance: _,
        } = &parent.needs;

        self.needs.cost_max = self.needs.cost_max.into_iter().chain(*cost_max).min();
        if network.is_some() {
            self.needs.network.clone_from(network);
        }
        if self.isolation() < parent.isolation() {
            self.needs.isolate = *isolate;
        }
    }

    fn bind_policy(&mut self, parent: &Self) {
        let Policy {
            expose,
            priority: _,
            estimate: _,
            timeout: _,
            idle_timeout: _,
            first_response_timeout: _,
            retries: _,
            escalate: _,
            on_lost: _,
            cache: _,
            inputs: _,
            shell: _,
        } = &parent.policy;

        if parent.is_isolated() {
            self.policy.expose.clone_from(expose);
        }
    }
}
