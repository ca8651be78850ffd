//! Environments and tokens, and who may do what.

use quayside_protocol::internal::{NodeRecord, Reason, Refusal, Tenants, TokenRecord};
use quayside_protocol::v1::{Environment, SetTokenActiveRequest, Token};

use super::DEFAULT_ENV;
use crate::refusal;

pub const ADMIN: &str = "admin";
pub const READ_ONLY: &str = "read-only";
pub const MESSAGING: &str = "messaging";
/// Not among `ROLES`, as its tokens are made by a call of their own, and expire.
pub const JOIN: &str = "join";
pub const ROLES: [&str; 3] = [ADMIN, READ_ONLY, MESSAGING];
const TOKENS_MAX: usize = 100_000;
const ENVIRONMENTS_MAX: usize = 10_000;

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Reads settings, counts and messages, and changes nothing.
    Read,
    /// Sends, takes and settles messages.
    Message,
    Administer,
    Join,
}

pub fn allows(role: &str, act: Act) -> bool {
    role == ADMIN
        || matches!((role, act), (READ_ONLY, Act::Read) | (MESSAGING, Act::Message) | (JOIN, Act::Join))
}

/// A token's public name: the start of its hash, which tells nothing of the token.
pub fn token_id(hash: &[u8]) -> String {
    hash.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// The token with this hash, active or not.
pub fn find_token<'a>(tenants: &'a Tenants, hash: &[u8]) -> Option<&'a Token> {
    tenants.tokens.get(&token_id(hash)).filter(|record| record.hash == hash)?.token.as_ref()
}

pub fn is_token_active(tenants: &Tenants, id: &str) -> bool {
    tenants.tokens.get(id).and_then(|record| record.token.as_ref()).is_some_and(|token| token.active)
}

pub fn is_messaging_on(tenants: &Tenants, env: &str) -> bool {
    [tenants.cluster.as_ref(), tenants.environments.get(env)]
        .iter()
        .all(|it| it.is_some_and(|it| it.messaging))
}

fn environment(name: &str) -> Environment {
    Environment { name: name.to_owned(), messaging: true, tier: None }
}

pub(super) fn first() -> Tenants {
    let environments = [(DEFAULT_ENV.to_owned(), environment(DEFAULT_ENV))].into();
    Tenants { environments, cluster: Some(environment("")), ..Tenants::default() }
}

pub(super) fn no_environment(name: &str) -> Refusal {
    refusal(Reason::NotFound, format!("there is no environment {name:?}"))
}

/// One that was deactivated stays so, though its node joins again.
pub(super) fn add_first_token(tenants: &mut Tenants, node: &NodeRecord) {
    let id = token_id(&node.token_hash);
    let description = format!("first token of node {}", node.name);
    let token = Token { id: id.clone(), description, role: ADMIN.into(), active: true, ..Token::default() };
    tenants.tokens.entry(id).or_insert(TokenRecord { token: Some(token), hash: node.token_hash.clone() });
}

pub(super) fn create_environment(tenants: &mut Tenants, name: String) -> Result<(), Refusal> {
    if tenants.environments.contains_key(&name) {
        return Err(refusal(Reason::Exists, format!("the environment {name:?} exists already")));
    }
    if tenants.environments.len() >= ENVIRONMENTS_MAX {
        return Err(refusal(Reason::Full, format!("a cluster has at most {ENVIRONMENTS_MAX} environments")));
    }
    tenants.environments.insert(name.clone(), environment(&name));
    Ok(())
}

/// Its tokens go too, or they would work in a later environment of the same name.
pub(super) fn delete_environment(tenants: &mut Tenants, name: &str) -> Result<(), Refusal> {
    if name == DEFAULT_ENV {
        return Err(refusal(Reason::Invalid, "the default environment cannot be deleted"));
    }
    tenants.environments.remove(name).ok_or_else(|| no_environment(name))?;
    tenants.tokens.retain(|_, record| record.token.as_ref().is_some_and(|token| token.env != name));
    Ok(())
}

/// The cluster's switch and tier, or one environment's.
pub(super) fn scope<'a>(
    tenants: &'a mut Tenants,
    env: &str,
    all_envs: bool,
) -> Result<&'a mut Environment, Refusal> {
    let found = if all_envs { tenants.cluster.as_mut() } else { tenants.environments.get_mut(env) };
    found.ok_or_else(|| no_environment(env))
}

pub(super) fn add_token(tenants: &mut Tenants, record: TokenRecord) -> Result<(), Refusal> {
    let token = record.token.clone().unwrap_or_default();
    scope(tenants, &token.env, token.env.is_empty())?;
    if tenants.tokens.len() >= TOKENS_MAX || tenants.tokens.contains_key(&token.id) {
        return Err(refusal(Reason::Full, format!("a cluster has at most {TOKENS_MAX} tokens")));
    }
    tenants.tokens.insert(token.id, record);
    Ok(())
}

pub(super) fn set_token_active(
    tenants: &mut Tenants,
    request: &SetTokenActiveRequest,
) -> Result<(), Refusal> {
    let mut others =
        tenants.tokens.values().flat_map(|record| &record.token).filter(|token| token.id != request.id);
    if !request.active && !others.any(|token| token.active && token.role == ADMIN && token.env.is_empty()) {
        return Err(refusal(
            Reason::Invalid,
            "that is the last admin token for all environments; create another first",
        ));
    }
    let token = tenants.tokens.get_mut(&request.id).and_then(|record| record.token.as_mut());
    token.ok_or_else(|| refusal(Reason::NotFound, "there is no such token"))?.active = request.active;
    Ok(())
}
