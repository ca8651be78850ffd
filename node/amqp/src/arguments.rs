//! A queue's declaration as its settings. What a client asks for by argument behaves as in RabbitMQ.

use quayside_core::envelope::Headers;
use quayside_core::queue::rules::{self, CLASSIC, QUORUM, REPLICAS_MAX};
use quayside_protocol::internal::QueueRecord;
use quayside_protocol::v1::QueueSpec;

use crate::codec::{Table, Value};
use crate::exception::{Code, Outcome};
use crate::fields::as_headers;

const TYPE: &str = "x-queue-type";
/// RabbitMQ's default of 20 counts the deliveries after the first.
const QUORUM_DELIVERY_LIMIT: u32 = 21;
/// Its quorum queues have two priorities, which part between these.
const QUORUM_PRIORITIES: (u32, u32) = (4, 5);
/// Ten years, as in RabbitMQ.
pub(crate) const TTL_MAX_MS: u64 = 315_360_000_000;

pub(crate) struct Declaration {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

/// `None` if the value does not suit the argument, and `Some(false)` if the argument means nothing here.
fn set(spec: &mut QueueSpec, name: &str, value: &Value) -> Option<bool> {
    let number =
        |least: u64, most: u64| u64::try_from(value.as_i64()?).ok().filter(|it| (least..=most).contains(it));
    let text = || value.as_str().filter(|text| text.len() <= 255).map(String::from);
    match name {
        TYPE => spec.r#type = text().filter(|kind| [QUORUM, CLASSIC].contains(&kind.as_str()))?,
        "x-message-ttl" => spec.message_ttl_ms = number(0, TTL_MAX_MS)?.max(1),
        "x-expires" => spec.expires_ms = number(1, TTL_MAX_MS)?,
        "x-max-length" => spec.max_ready = Some(number(0, u64::MAX)?),
        "x-max-length-bytes" => spec.max_ready_bytes = Some(number(0, u64::MAX)?),
        "x-overflow" => {
            spec.overflow = text().filter(|text| !text.is_empty())?;
            rules::overflow(spec)?;
        }
        "x-delivery-limit" => {
            spec.delivery_limit = Some(value.as_i64()?.saturating_add(1).try_into().unwrap_or(0))
        }
        "x-dead-letter-exchange" => spec.dead_letter_exchange = Some(text()?),
        "x-dead-letter-routing-key" => spec.dead_letter_routing_key = Some(text()?),
        "x-single-active-consumer" => spec.single_active_consumer = value.as_bool()?,
        "x-max-priority" => (spec.min_priority, spec.max_priority) = (0, Some(number(0, 255)? as u32)),
        "x-consumer-timeout" => spec.ack_timeout_ms = number(1, TTL_MAX_MS)?,
        "x-quorum-initial-group-size" => spec.replicas = number(1, u64::MAX)?.min(REPLICAS_MAX.into()) as u32,
        _ => return Some(false),
    }
    Some(true)
}

impl Declaration {
    /// Whether it lives only on the declaring node, and only while that runs.
    pub fn is_temporary(&self) -> bool {
        self.exclusive || !self.durable
    }

    fn invalid(&self, name: &str, why: &str) -> String {
        format!("invalid arg '{name}' for queue '{}': {why}", self.name)
    }

    /// Returns those that mean something.
    fn apply(&self, spec: &mut QueueSpec) -> Outcome<Headers> {
        let mut known = Table::default();
        for (name, value) in self.arguments.0.iter().filter(|(_, value)| *value != Value::Void) {
            let unsuitable =
                || Code::PreconditionFailed.because(self.invalid(name, "its value is not one that it takes"));
            if set(spec, name, value).ok_or_else(unsuitable)? {
                known.set(name.clone(), value.clone());
            }
        }
        Ok(as_headers(&known))
    }

    /// Returns the settings, and the arguments that a later declaration must repeat.
    pub fn settings(&self) -> Outcome<(QueueSpec, Headers)> {
        let asks_for = |kind| self.arguments.get(TYPE).and_then(Value::as_str) == Some(kind);
        let is_classic = self.is_temporary() || asks_for(CLASSIC);
        let (min_priority, max_priority) = if asks_for(QUORUM) { QUORUM_PRIORITIES } else { (0, 0) };
        let mut spec = QueueSpec {
            name: self.name.clone(),
            r#type: if is_classic { CLASSIC } else { QUORUM }.into(),
            transient: self.is_temporary(),
            auto_delete: self.auto_delete,
            delivery_limit: Some(if is_classic { 0 } else { QUORUM_DELIVERY_LIMIT }),
            min_priority,
            max_priority: Some(max_priority),
            ..QueueSpec::default()
        };
        let known = self.apply(&mut spec)?;
        spec.drop_expired = known.contains_key("x-message-ttl");
        spec.drop_undeliverable = known.contains_key("x-delivery-limit");
        if spec.overflow.is_empty() && spec.max_ready.or(spec.max_ready_bytes).is_some() {
            spec.overflow = "drop-head".into();
        }
        let invalid = Code::PreconditionFailed;
        invalid.unless(!asks_for(QUORUM) || !(self.is_temporary() || self.auto_delete), || {
            format!("invalid property for queue '{}': a quorum queue is durable, and neither exclusive nor auto-delete", self.name)
        })?;
        invalid
            .unless(spec.dead_letter_exchange.is_some() || spec.dead_letter_routing_key.is_none(), || {
                self.invalid("x-dead-letter-routing-key", "it needs x-dead-letter-exchange")
            })?;
        Ok((spec, known))
    }

    /// A queue from the API need only do what the arguments ask.
    pub fn check_against(&self, queue: &QueueRecord) -> Outcome {
        let (spec, (_, known)) =
            (rules::with_defaults(&queue.spec.clone().unwrap_or_default()), self.settings()?);
        let is_durable = queue.origin.as_ref().map_or(!spec.transient, |origin| origin.durable);
        let differing = match &queue.origin {
            _ if is_durable != self.durable && !self.exclusive => Some("durable"),
            _ if spec.auto_delete != self.auto_delete => Some("auto_delete"),
            Some(origin) => known.keys().chain(origin.arguments.keys()).map(String::as_str).find(|&name| {
                let (asked, present) = (known.get(name), origin.arguments.get(name));
                // Clients differ in whether they name the type that they take for the default.
                asked != present && (name != TYPE || asked.zip(present).is_some())
            }),
            None => self.arguments.0.iter().find_map(|(name, value)| {
                let mut asked = spec.clone();
                (set(&mut asked, name, value).is_some() && asked != spec).then_some(&**name)
            }),
        };
        Code::PreconditionFailed.unless(differing.is_none(), || {
            format!(
                "inequivalent arg '{}' for queue '{}', which exists already",
                differing.unwrap_or_default(),
                self.name
            )
        })
    }
}
