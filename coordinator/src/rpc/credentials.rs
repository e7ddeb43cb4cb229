//! A coordinator's tokens and certificate: given to it, or made on first use and kept in the state
//! folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use laneway_model::credentials::Role;
use laneway_proto::{AttemptRef, FleetSpec};
use laneway_runtime::state_dir::{StateDir, make_private, replace_file};
use laneway_runtime::system::random_uid;
use laneway_runtime::token::{Secret, token_from_env};

use crate::owners::tokens_of;
use crate::providers::Passes;

#[derive(Clone)]
pub struct Tokens {
    known: Arc<[(Role, Secret)]>,
    /// The old tokens, which are still accepted during a rotation.
    previous: Arc<[(Role, Secret)]>,
    pub self_made: bool,
}

impl Tokens {
    /// Reads the tokens from the environment. If it has none, this uses the tokens in the state
    /// folder, which are made on first use.
    pub fn find(state: &StateDir) -> Result<Self> {
        let mut known = Vec::new();
        for role in Role::ALL {
            known.extend(token_from_env(role)?.map(|token| (role, token)));
        }
        let self_made = known.is_empty();
        if self_made {
            let _turn = take_turn(state)?;
            for role in Role::ALL {
                let path = state.token(role);
                if !path.exists() {
                    let token = format!("{}{}\n", random_uid(), random_uid());
                    replace_file(&path, token.as_bytes())
                        .with_context(|| format!("cannot write {}", path.display()))?;
                }
                known.push((role, Secret::from_file(&path)?));
            }
        }
        let mut previous = Vec::new();
        for role in Role::ALL {
            previous
                .extend(Secret::from_env(&role.previous_variable())?.map(|token| (role, token)));
        }
        let all: Vec<_> = known.iter().chain(&previous).collect();
        for (at, (role, token)) in all.iter().enumerate() {
            let is_the_same =
                |(other, its): &&&(Role, Secret)| other != role && its.expose() == token.expose();
            if let Some((other, _)) = all[..at].iter().find(is_the_same) {
                bail!(
                    "{} and {} are the same; each role needs a token of its own",
                    other.variable(),
                    role.variable()
                );
            }
        }
        Ok(Self {
            known: known.into(),
            previous: previous.into(),
            self_made,
        })
    }

    fn accepted(&self) -> impl Iterator<Item = &(Role, Secret)> {
        self.known.iter().chain(self.previous.iter())
    }

    fn first_of(&self, roles: [Role; 2]) -> Option<&Secret> {
        roles
            .into_iter()
            .find_map(|role| self.known.iter().find(|(known, _)| *known == role))
            .map(|(_, token)| token)
    }

    pub fn passes(&self) -> Option<Passes> {
        self.first_of([Role::Admin, Role::Worker]).map(Passes::new)
    }

    /// Returns the attempt that a sandbox's token names. The token may have been signed before a
    /// rotation.
    pub fn sandbox_of(&self, offered: &[u8]) -> Option<AttemptRef> {
        let signer = [Role::Admin, Role::Worker]
            .into_iter()
            .find(|role| self.has(*role))?;
        self.accepted()
            .filter(|(role, _)| *role == signer)
            .find_map(|(_, token)| Passes::new(token).check(offered))
    }

    /// Returns a hash of each role's token, for the peer check's record.
    pub fn marks(&self) -> BTreeMap<String, Bytes> {
        self.known
            .iter()
            .map(|(role, token)| (role.word().into(), mark(token)))
            .collect()
    }

    /// Returns a role whose token in `marks` this coordinator would refuse. Having no viewer's
    /// token at all is allowed.
    pub fn unaccepted(&self, marks: &BTreeMap<String, Bytes>) -> Option<Role> {
        let is_refused = |role: &Role| {
            let accepts = |wanted| {
                self.accepted()
                    .any(|(its, token)| its == role && mark(token) == wanted)
            };
            marks
                .get(role.word())
                .is_some_and(|wanted| !accepts(wanted))
        };
        Role::ALL
            .into_iter()
            .filter(|role| *role != Role::Viewer || self.has(*role))
            .find(is_refused)
    }

    /// Returns a token with which to query the leader: the viewer's, else the admin's.
    pub fn to_look(&self) -> Option<Secret> {
        self.first_of([Role::Viewer, Role::Admin]).cloned()
    }

    pub fn admin(&self) -> Option<Secret> {
        self.known
            .iter()
            .find(|(role, _)| *role == Role::Admin)
            .map(|(_, token)| token.clone())
    }

    pub fn role_of(&self, offered: &[u8]) -> Option<Role> {
        self.accepted()
            .find(|(_, token)| token.matches(offered))
            .map(|(role, _)| *role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.known.iter().any(|(known, _)| *known == role)
    }

    /// Refuses a fleet file in which an owner shares a token with a role or another owner. Returns
    /// a warning for each token that cannot be read.
    pub fn check_owners(&self, fleet: &FleetSpec) -> Result<Vec<String>, String> {
        let roles = self
            .accepted()
            .map(|(role, token)| (format!("the {} role", role.word()), token.clone()));
        let (mut taken, mut warnings): (Vec<_>, _) = (roles.collect(), Vec::new());
        for (owner, token) in tokens_of(fleet) {
            let Ok(token) = token.map_err(|cause| {
                warnings.push(format!(
                    "nobody can sign in as `{owner}`: on the coordinator, {cause:#}"
                ));
            }) else {
                continue;
            };
            if let Some((other, _)) = taken
                .iter()
                .find(|(_, other)| other.matches(token.expose().as_bytes()))
            {
                return Err(format!(
                    "the owner `{owner}` has the same token as {other}; each needs its own"
                ));
            }
            taken.push((format!("the owner `{owner}`"), token));
        }
        Ok(warnings)
    }
}

fn mark(token: &Secret) -> Bytes {
    Bytes::copy_from_slice(
        &blake3::derive_key("laneway token mark", token.expose().as_bytes())[..2],
    )
}

/// A certificate for `host` and its key, as PEM. They are kept in the state folder, so that clients
/// trust them once.
pub fn self_sign(state: &StateDir, host: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let _turn = take_turn(state)?;
    let (certificate, key) = state.self_signed();
    // PEM allows text before its first block.
    let title = format!("For {host}\n");
    if !std::fs::read(&certificate).is_ok_and(|pem| pem.starts_with(title.as_bytes())) {
        let made =
            rcgen::generate_simple_self_signed([host, "localhost", "127.0.0.1"].map(String::from))?;
        replace_file(&key, made.signing_key.serialize_pem().as_bytes())?;
        replace_file(&certificate, (title + &made.cert.pem()).as_bytes())?;
    }
    Ok((std::fs::read(certificate)?, std::fs::read(key)?))
}

/// Locks the secrets folder, so that coordinators that start together in one state folder end up
/// with the same secrets.
fn take_turn(state: &StateDir) -> Result<std::fs::File> {
    make_private(&state.secrets())?;
    let folder = std::fs::File::open(state.secrets())?;
    folder.lock()?;
    Ok(folder)
}
