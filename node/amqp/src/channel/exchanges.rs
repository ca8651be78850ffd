//! Declaring and deleting exchanges, and binding to them.

use quayside_core::catalog::{self, Catalog, EXCHANGE_TYPES};
use quayside_protocol::internal::{Wire, catalog_command, wire::Change};
use quayside_protocol::v1::{Binding, ExchangeSpec};

use super::{Channel, Until};
use crate::codec::{Method, Table, Text};
use crate::exception::{Code, Outcome};
use crate::fields::as_headers;
use crate::port::Port;

/// Whose a change is.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// It concerns only an exclusive queue of this connection.
    is_own: bool,
    /// Applications bind temporary queues all the time, which would drown the audit log.
    is_temporary: bool,
}

fn binding(exchange: &Text, routing_key: &str, arguments: &Table) -> Binding {
    let (exchange, routing_key) = (exchange.to_string(), routing_key.to_owned());
    Binding { exchange, routing_key, arguments: as_headers(arguments), ..Binding::default() }
}

impl Channel {
    pub(super) fn declare_exchange(&mut self, method: Method, port: &mut Port) -> Outcome {
        let Method::ExchangeDeclare {
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        } = method
        else {
            unreachable!("it is called for exchange.declare")
        };
        if passive {
            Code::AccessRefused
                .unless(!exchange.is_empty(), || "operation not permitted on the default exchange".into())?;
            let found = port.view.catalog.wiring(&port.login.env).exchange(&exchange);
            Code::NotFound.unless(found.is_some(), || format!("no exchange '{exchange}'"))?;
            return self.reply(no_wait, Method::ExchangeDeclareOk {}, port);
        }
        Code::PreconditionFailed
            .unless(EXCHANGE_TYPES.contains(&&*kind), || format!("unknown exchange type '{kind}'"))?;
        let alternate = arguments.get("alternate-exchange").map_or(Some(""), |name| name.as_str());
        let alternate =
            alternate.ok_or_else(|| Code::PreconditionFailed.because("invalid arg 'alternate-exchange'"))?;
        let (name, kind, alternate) = (exchange.to_string(), kind.to_string(), alternate.to_owned());
        let spec = ExchangeSpec { name, r#type: kind, transient: !durable, auto_delete, internal, alternate };
        let scope = Scope { is_own: false, is_temporary: !durable };
        self.wire(Change::Declare(spec), scope, no_wait, Method::ExchangeDeclareOk {}, port)
    }

    pub(super) fn rewire(&mut self, method: Method, port: &mut Port) -> Outcome {
        let mut scope = Scope::default();
        let mut to_queue = |given: &str, exchange, key: &str, arguments, port: &Port| -> Outcome<Binding> {
            let queue = self.queue_name(given)?.to_owned();
            if let Some(found) = port.find_queue(&queue)? {
                scope = Scope { is_own: port.owns(&found), is_temporary: catalog::is_temporary(&found) };
            }
            let binding =
                binding(exchange, if given.is_empty() && key.is_empty() { &queue } else { key }, arguments);
            Ok(Binding { queue, ..binding })
        };
        let to_exchange = |name: &Text, binding| Binding { to_exchange: name.to_string(), ..binding };
        let (change, no_wait, reply) = match &method {
            Method::ExchangeDelete { exchange, if_unused, no_wait } => {
                let delete = if *if_unused { Change::DeleteIfUnused } else { Change::Delete };
                (delete(exchange.to_string()), *no_wait, Method::ExchangeDeleteOk {})
            }
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
                let binding = to_exchange(destination, binding(source, routing_key, arguments));
                (Change::Bind(binding), *no_wait, Method::ExchangeBindOk {})
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
                let binding = to_exchange(destination, binding(source, routing_key, arguments));
                (Change::Unbind(binding), *no_wait, Method::ExchangeUnbindOk {})
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => (
                Change::Bind(to_queue(queue, exchange, routing_key, arguments, port)?),
                *no_wait,
                Method::QueueBindOk {},
            ),
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => (
                Change::Unbind(to_queue(queue, exchange, routing_key, arguments, port)?),
                false,
                Method::QueueUnbindOk {},
            ),
            _ => unreachable!("it is called for those above"),
        };
        self.wire(change, scope, no_wait, reply, port)
    }

    /// Clients repeat their declarations at each start, and those that change nothing need no commit and no right.
    fn wire(
        &mut self,
        change: Change,
        scope: Scope,
        no_wait: bool,
        reply: Method,
        port: &mut Port,
    ) -> Outcome {
        if let Change::Unbind(it) = &change {
            let is_default = it.exchange.is_empty() || (it.queue.is_empty() && it.to_exchange.is_empty());
            Code::AccessRefused
                .unless(!is_default, || "operation not permitted on the default exchange".into())?;
        }
        let (action, target) = catalog::describe_wire(&change);
        let change =
            catalog_command::Change::Wire(Wire { env: port.login.env.clone(), change: Some(change) });
        let mut after = Catalog::clone(&port.view.catalog);
        after.change(change.clone())?;
        if after.revision == port.view.catalog.revision {
            // Another client may have just made the change, which not all nodes know of yet.
            let agreed = Until::Agreed(after.revision);
            return self.wait(agreed, port, move |channel, port, _| channel.reply(no_wait, reply, port));
        }
        port.may_change(scope.is_own)?;
        self.change(
            change,
            (!scope.is_temporary).then_some((action, &target)),
            port,
            move |channel, port, result| {
                result?;
                channel.reply(no_wait, reply, port)
            },
        )
    }
}
