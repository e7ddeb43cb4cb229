//! A coordinator's tokens and certificate: given to it, or made on first use and kept in the state folder.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use laneway_proto::FleetSpec;
use laneway_shared::ids::random_uid;
use laneway_shared::state_dir::{StateDir, make_private, replace_file};
use laneway_shared::token::{Role, Secret};

use crate::owners::tokens_of;
use crate::providers::Passes;

#[derive(Clone)]
pub struct Tokens {
    known: Arc<[(Role, Secret)]>,
    pub self_made: bool,
}

impl Tokens {
    /// The tokens in the environment. With none there, those in the state folder, made on first use.
    pub fn find(state: &StateDir) -> Result<Self> {
        let mut known = Vec::new();
        for role in Role::ALL {
            known.extend(role.token_from_env()?.map(|token| (role, token)));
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
        for (at, (role, token)) in known.iter().enumerate() {
            if let Some((other, _)) = known[..at].iter().find(|(_, other)| other.expose() == token.expose()) {
                bail!("{} and {} are the same; each role needs a token of its own", other.variable(), role.variable());
            }
        }
        Ok(Self { known: known.into(), self_made })
    }

    fn first_of(&self, roles: [Role; 2]) -> Option<&Secret> {
        roles.into_iter().find_map(|role| self.known.iter().find(|(known, _)| *known == role)).map(|(_, token)| token)
    }

    pub fn passes(&self) -> Option<Passes> {
        self.first_of([Role::Admin, Role::Worker]).map(Passes::new)
    }

    /// For [`Candidate::tokens`](laneway_proto::Candidate::tokens), from the one that lets workers in.
    pub fn mark(&self) -> Vec<u8> {
        let hash = |token: &Secret| blake3::derive_key("laneway token mark", token.expose().as_bytes())[..2].to_vec();
        self.first_of([Role::Worker, Role::Admin]).map(hash).unwrap_or_default()
    }

    /// One with which to ask the leader a question.
    pub fn to_look(&self) -> Option<Secret> {
        self.first_of([Role::Viewer, Role::Admin]).cloned()
    }

    pub fn role_of(&self, offered: &[u8]) -> Option<Role> {
        self.known.iter().find(|(_, token)| token.matches(offered)).map(|(role, _)| *role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.known.iter().any(|(known, _)| *known == role)
    }

    /// Refuses a fleet file in which an owner's token is another's too. Gives a warning for each that cannot be read.
    pub fn check_owners(&self, fleet: &FleetSpec) -> Result<Vec<String>, String> {
        let roles = self.known.iter().map(|(role, token)| (format!("the {} role", role.word()), token.clone()));
        let (mut taken, mut warnings): (Vec<_>, _) = (roles.collect(), Vec::new());
        for (owner, token) in tokens_of(fleet) {
            let Ok(token) = token.map_err(|cause| {
                warnings.push(format!("nobody can sign in as `{owner}`: on the coordinator, {cause:#}"));
            }) else {
                continue;
            };
            if let Some((other, _)) = taken.iter().find(|(_, other)| other.matches(token.expose().as_bytes())) {
                return Err(format!("the owner `{owner}` has the same token as {other}; each needs its own"));
            }
            taken.push((format!("the owner `{owner}`"), token));
        }
        Ok(warnings)
    }
}

/// A certificate for `host` and its key, as PEM. They are kept in the state folder, so that clients trust them once.
pub fn self_sign(state: &StateDir, host: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let _turn = take_turn(state)?;
    let (certificate, key) = state.self_signed();
    // PEM allows text before its first block.
    let title = format!("For {host}\n");
    if !std::fs::read(&certificate).is_ok_and(|pem| pem.starts_with(title.as_bytes())) {
        let made = rcgen::generate_simple_self_signed([host, "localhost", "127.0.0.1"].map(String::from))?;
        replace_file(&key, made.signing_key.serialize_pem().as_bytes())?;
        replace_file(&certificate, (title + &made.cert.pem()).as_bytes())?;
    }
    Ok((std::fs::read(certificate)?, std::fs::read(key)?))
}

/// Coordinators that start together in one state folder must end up with the same secrets.
fn take_turn(state: &StateDir) -> Result<std::fs::File> {
    make_private(&state.secrets())?;
    let folder = std::fs::File::open(state.secrets())?;
    folder.lock()?;
    Ok(folder)
}
