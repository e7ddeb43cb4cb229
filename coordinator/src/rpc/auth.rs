//! Who a caller is, and what each role may do.

use std::sync::Arc;

use laneway_model::credentials::Role;
use laneway_model::ids::check_id;
use laneway_proto::AttemptRef;
use laneway_runtime::client::USER;
use tonic::{Request, Status};

use super::Tokens;
use crate::owners::Owners;
use laneway_core::Asker;

#[derive(Clone, PartialEq)]
pub enum Caller {
    /// A caller on the Unix socket, which only this user can reach.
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
        Some(Caller::Token(held)) if *held != role && *held != Role::Admin => {
            format!("the {} token", held.word())
        }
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

/// Works like [`require`], but also lets an owner through. The core then limits that owner to what
/// they own.
pub fn asker<T>(request: &Request<T>, role: Role) -> Result<Asker, Status> {
    if let Some(Caller::Owner(owner)) = request.extensions().get::<Caller>() {
        return Ok(Asker {
            name: owner.clone(),
            is_owner: true,
        });
    }
    require(request, role)?;
    let user = request
        .metadata()
        .get(USER)
        .and_then(|user| user.to_str().ok())
        .filter(|user| check_id(user).is_ok());
    Ok(Asker {
        name: user.unwrap_or("admin").into(),
        is_owner: false,
    })
}

/// Identifies each caller over TCP by its token.
#[derive(Clone)]
pub struct Gate(pub Tokens, pub Arc<Owners>);

impl tonic::service::Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let Some(header) = request.metadata().get("authorization") else {
            return Err(Status::unauthenticated(
                "it needs a token; set LANEWAY_TOKEN, or LANEWAY_WORKER_TOKEN for a worker",
            ));
        };
        let offered = header
            .as_bytes()
            .strip_prefix(b"Bearer ")
            .unwrap_or_default();
        let caller = self
            .whose(offered)
            .ok_or_else(|| Status::unauthenticated("it refused the token"))?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

impl Gate {
    /// Returns the caller who has this token. Owners are tried first, so that a token which is both
    /// an owner's and a role's gives the lesser rights.
    pub fn whose(&self, offered: &[u8]) -> Option<Caller> {
        self.1
            .whose(offered)
            .map(Caller::Owner)
            .or_else(|| self.0.role_of(offered).map(Caller::Token))
            .or_else(|| self.0.sandbox_of(offered).map(Caller::Sandbox))
    }
}
