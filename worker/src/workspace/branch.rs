//! Chooses the name of a lane's branch. Another fleet may have a batch of the same name and number,
//! or a branch may be in the way.

use std::collections::BTreeMap;

use laneway_model::repo::lane_path;
use laneway_proto::Land;

use super::Workspace;
use crate::repo::{SAVED, WorkspaceError};

/// True if a branch can have this name. Git has no branch below another: `a` and `a/b` cannot both
/// exist.
fn is_free(name: &str, branches: &BTreeMap<String, String>) -> bool {
    let is_below = |long: &str, short: &str| {
        long.strip_prefix(short)
            .is_some_and(|rest| rest.starts_with('/'))
    };
    !branches
        .keys()
        .any(|other| other == name || is_below(other, name) || is_below(name, other))
}

impl Workspace<'_> {
    /// Returns the usual name, and then two names that no other batch would choose.
    fn names(&self) -> [String; 3] {
        let path = lane_path(self.batch, &self.lane.id);
        let uid = self.batch_uid;
        let with_uid = path.replacen('/', &format!("-{uid:.6}/"), 1);
        [
            self.checkout.branch.clone(),
            format!("laneway/{with_uid}"),
            format!("laneway-{uid:.6}/{path}"),
        ]
    }

    /// Takes the branch that an earlier attempt pushed, or else the first name that is free.
    pub(super) async fn choose_branch(&mut self) -> Result<(), WorkspaceError> {
        if let Some(landed) = &self.checkout.landed {
            self.tree.branch.clone_from(&landed.branch);
            return Ok(());
        }

        let branches = self.remote.clone.lane_branches().await?;
        for name in self.names() {
            if let Some(tip) = branches.get(&name)
                && self
                    .own_commit(&[tip, "--not", &self.base_tip])
                    .await?
                    .is_some()
            {
                self.tree.branch = name;
                return Ok(());
            }
        }
        self.take_free_name(&branches)
    }

    /// Returns true if the branch's name was taken meanwhile, and the lane now has another name.
    pub(super) async fn leave_taken_name(&mut self) -> Result<bool, WorkspaceError> {
        let branches = self.remote.clone.lane_branches().await?;
        if is_free(self.branch(), &branches) {
            return Ok(false);
        }
        self.take_free_name(&branches).map(|()| true)
    }

    fn take_free_name(
        &mut self,
        branches: &BTreeMap<String, String>,
    ) -> Result<(), WorkspaceError> {
        let names = self.names();
        let usual = &self.checkout.branch;
        let Some(name) = names.iter().find(|name| is_free(name, branches)) else {
            return Err(WorkspaceError::NeedsHuman(format!(
                "other branches are in the way of {}",
                names.join(", ")
            )));
        };
        if name != usual && self.land() != Land::None {
            self.notes.push(format!(
                "the name {usual} is taken, or another is in its way, so its branch is {name}"
            ));
        }
        self.tree.branch.clone_from(name);
        Ok(())
    }

    /// Returns the name that a saved branch of the clone gets on the remote.
    pub(super) async fn remote_saved_name(&self, local: &str) -> anyhow::Result<String> {
        if is_free(local, &self.remote.clone.lane_branches().await?) {
            return Ok(local.into());
        }
        Ok(local.replacen(SAVED, &format!("laneway-{:.6}/saved/", self.batch_uid), 1))
    }
}
