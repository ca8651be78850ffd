//! From the client's first bytes to an open connection, and whether it may stay open.

use bytes::Bytes;
use quayside_core::catalog::DEFAULT_ENV;
use quayside_core::catalog::tenants::{self, ADMIN, Act};
use quayside_protocol::v1::Token;

use crate::codec::{Method, Table, Value};
use crate::exception::{Code, Outcome};
use crate::port::Port;

pub(super) const CHANNEL_MAX: u16 = 2047;
pub(super) const FRAME_MAX: u32 = 128 << 10;
pub(super) const FRAME_MIN: u32 = 4096;
pub(super) const HEARTBEAT_S: u16 = 60;
const GUEST: &str = "guest";
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

pub(super) fn start() -> Method {
    let mut server_properties = Table::default();
    server_properties.set("product", "Quayside");
    server_properties.set("version", env!("CARGO_PKG_VERSION"));
    server_properties.set("platform", "Rust");
    server_properties.set("capabilities", Table(CAPABILITIES.map(|name| (name.into(), true.into())).into()));
    let (mechanisms, locales) = ("PLAIN AMQPLAIN".into(), "en_US".into());
    Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

/// The user and the password.
fn credentials(mechanism: &str, response: Bytes) -> Option<(String, String)> {
    if mechanism == "AMQPLAIN" {
        let table = Table::decode(response).ok()?;
        return Some((table.get("LOGIN")?.as_str()?.into(), table.get("PASSWORD")?.as_str()?.into()));
    }
    let [_, user, password] =
        str::from_utf8(&response).ok()?.split('\0').collect::<Vec<_>>().try_into().ok()?;
    (mechanism == "PLAIN").then(|| (user.into(), password.into()))
}

fn out_of_touch() -> String {
    "this node is out of touch with a majority of the cluster, so it cannot vouch for tokens".into()
}

pub(super) fn find_token(password: &str, port: &Port) -> Outcome<Token> {
    let hash = port.setup.doorkeeper.hash_token(password);
    let token = tenants::find_token(&port.view.catalog.tenants, &hash).filter(|token| token.active);
    let token = token.ok_or_else(|| {
        Code::AccessRefused.because("login was refused: the password must be an active token")
    })?;
    Code::AccessRefused.unless(tenants::allows(&token.role, Act::Message), || {
        format!("login was refused: a {} token cannot send or take messages", token.role)
    })?;
    Ok(token.clone())
}

pub(super) fn log_in(client: &Table, mechanism: &str, response: Bytes, port: &mut Port) -> Outcome {
    Code::ConnectionForced.unless(port.view.in_touch, out_of_touch)?;
    let unreadable = || Code::AccessRefused.because("login was refused: use the mechanism PLAIN or AMQPLAIN");
    let (user, password) = credentials(mechanism, response).ok_or_else(unreadable)?;
    port.login.token = match port.setup.allow_guest && user == GUEST && password == GUEST {
        true => Token { role: ADMIN.into(), ..Token::default() },
        false => find_token(&password, port)?,
    };
    let can = |name| matches!(client.get("capabilities"), Some(Value::Table(it)) if it.get(name) == Some(&true.into()));
    let login = &mut port.login;
    (login.user, login.hears_of_cancels, login.hears_of_blocks) =
        (user, can("consumer_cancel_notify"), can("connection.blocked"));
    // Celery's client picks that meaning for any broker that is not named RabbitMQ.
    login.follows_spec_qos = client.get("product").and_then(Value::as_str) == Some("py-amqp");
    Ok(())
}

/// The refusal is the same whether or not another's environment exists.
pub(super) fn check_env(env: &str, token: &Token, port: &Port) -> Outcome {
    let tenants = &port.view.catalog.tenants;
    Code::NotAllowed.unless(token.env.is_empty() || token.env == env, || {
        format!("access to vhost '{env}' refused: the token is for the environment '{}'", token.env)
    })?;
    Code::NotAllowed.unless(tenants.environments.contains_key(env), || format!("vhost {env} not found"))?;
    Code::NotAllowed.unless(tenants::is_messaging_on(tenants, env), || {
        format!("messaging is switched off for the environment '{env}'")
    })
}

pub(super) fn open(virtual_host: &str, port: &mut Port) -> Outcome {
    port.login.env = if ["/", ""].contains(&virtual_host) { DEFAULT_ENV } else { virtual_host }.into();
    check_env(&port.login.env, &port.login.token, port)
}

/// Why an open connection may not go on, if so.
pub(super) fn objection(port: &Port) -> Option<String> {
    let (tenants, id) = (&port.view.catalog.tenants, &port.login.token.id);
    if !port.view.in_touch {
        Some(out_of_touch())
    } else if !id.is_empty() && !tenants::is_token_active(tenants, id) {
        Some("the token has been deactivated".into())
    } else {
        (!tenants::is_messaging_on(tenants, &port.login.env))
            .then(|| "messaging has been switched off".into())
    }
}
