//! Who a caller is, and what each role may do.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use laneway_proto::{AttemptRef, FleetSpec};
use laneway_shared::client::USER;
use laneway_shared::ids::{check_id, random_uid};
use laneway_shared::state_dir::{StateDir, make_private, replace_file};
use laneway_shared::token::{Role, Secret};
use tonic::{Request, Status};

use crate::core::Asker;
use crate::owners::{Owners, tokens_of};
use crate::providers::Passes;

#[derive(Clone, PartialEq)]
pub enum Caller {
    /// On the Unix socket, which only this user can reach.
    Local,
    Token(Role),
    Owner(Arc<str>),
    /// The worker of a sandbox, which may act only for this attempt.
    Sandbox(AttemptRef),
}

pub fn local(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.extensions_mut().insert(Caller::Local);
    Ok(request)
}

/// Lets the admin and `role` through.
pub fn require<T>(request: &Request<T>, role: Role) -> Result<Caller, Status> {
    let held = match request.extensions().get::<Caller>() {
        Some(Caller::Token(held)) if *held != role && *held != Role::Admin => format!("the {} token", held.word()),
        Some(Caller::Owner(owner)) => format!("the token of the owner `{owner}`"),
        Some(Caller::Sandbox(_)) if role != Role::Worker => "the token of a sandbox".into(),
        Some(caller) => return Ok(caller.clone()),
        None => return Err(Status::unauthenticated("the caller is unknown")),
    };
    Err(Status::permission_denied(format!(
        "{held} may not do this; it needs the {} token ({})",
        role.word(),
        role.variable()
    )))
}

/// Also lets an owner through, whom the core then keeps to what is theirs.
pub fn asker<T>(request: &Request<T>, role: Role) -> Result<Asker, Status> {
    if let Some(Caller::Owner(owner)) = request.extensions().get::<Caller>() {
        return Ok(Asker { name: owner.clone(), is_owner: true });
    }
    require(request, role)?;
    let user = request.metadata().get(USER).and_then(|user| user.to_str().ok()).filter(|user| check_id(user).is_ok());
    Ok(Asker { name: user.unwrap_or("admin").into(), is_owner: false })
}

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

    /// One with which to ask the leader a question.
    pub fn to_look(&self) -> Option<Secret> {
        self.first_of([Role::Viewer, Role::Admin]).cloned()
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

/// The way in over TCP.
#[derive(Clone)]
pub struct Gate(pub Tokens, pub Arc<Owners>);

impl tonic::service::Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let Some(header) = request.metadata().get("authorization") else {
            return Err(Status::unauthenticated(
                "it needs a token; set LANEWAY_TOKEN, or LANEWAY_WORKER_TOKEN for a worker",
            ));
        };
        let offered = header.as_bytes().strip_prefix(b"Bearer ").unwrap_or_default();
        let caller = self.whose(offered).ok_or_else(|| Status::unauthenticated("it refused the token"))?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

impl Gate {
    /// Owners come first, so that a token which is both gives the lesser rights.
    pub fn whose(&self, offered: &[u8]) -> Option<Caller> {
        let role =
            || self.0.known.iter().find(|(_, token)| token.matches(offered)).map(|(role, _)| Caller::Token(*role));
        self.1
            .whose(offered)
            .map(Caller::Owner)
            .or_else(role)
            .or_else(|| self.0.passes()?.check(offered).map(Caller::Sandbox))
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
