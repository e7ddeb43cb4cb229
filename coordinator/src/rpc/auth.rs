//! Who a caller is, and what each role may do.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use laneway_shared::ids::random_uid;
use laneway_shared::state_dir::{StateDir, make_private, replace_file};
use laneway_shared::token::{Role, Secret};
use tonic::{Request, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// On the Unix socket, which only this user can reach.
    Local,
    Token(Role),
}

pub fn local(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.extensions_mut().insert(Caller::Local);
    Ok(request)
}

/// Lets the admin and `role` through.
pub fn require<T>(request: &Request<T>, role: Role) -> Result<Caller, Status> {
    match request.extensions().get::<Caller>().copied() {
        Some(Caller::Token(held)) if held != role && held != Role::Admin => Err(Status::permission_denied(format!(
            "the {} token may not do this; it needs the {} token ({})",
            held.word(),
            role.word(),
            role.variable()
        ))),
        Some(caller) => Ok(caller),
        None => Err(Status::unauthenticated("the caller is unknown")),
    }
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

    pub fn has(&self, role: Role) -> bool {
        self.known.iter().any(|(known, _)| *known == role)
    }
}

impl tonic::service::Interceptor for Tokens {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let Some(header) = request.metadata().get("authorization") else {
            return Err(Status::unauthenticated(
                "it needs a token; set LANEWAY_TOKEN, or LANEWAY_WORKER_TOKEN for a worker",
            ));
        };
        let offered = header.as_bytes().strip_prefix(b"Bearer ").unwrap_or_default();
        let role = self.known.iter().find(|(_, token)| token.matches(offered)).map(|(role, _)| *role);
        request
            .extensions_mut()
            .insert(Caller::Token(role.ok_or_else(|| Status::unauthenticated("it refused the token"))?));
        Ok(request)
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
