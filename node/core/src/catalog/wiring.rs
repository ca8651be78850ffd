//! An environment's exchanges and bindings.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use quayside_protocol::internal::{Reason, Refusal, WiringImage, wire::Change};
use quayside_protocol::v1::{Binding, ExchangeSpec};

use crate::envelope::Headers;
use crate::refusal;

pub const EXCHANGE_TYPES: [&str; 4] = ["direct", "fanout", "topic", "headers"];
/// No client may make an exchange or a queue whose name starts so.
pub const RESERVED_PREFIX: &str = "amq.";
const BUILT_IN: [(&str, &str); 5] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
];
const EXCHANGES_MAX: usize = 100_000;
const BINDINGS_MAX: usize = 1_000_000;
/// That of an AMQP short string.
const NAME_BYTES_MAX: usize = 255;
const ARGUMENTS_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Exchange(String),
    Queue(String),
}

/// A binding, in the order that routing looks for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    pub source: String,
    pub key: String,
    pub target: Target,
    pub arguments: Headers,
}

impl Link {
    /// Sorts before all others of this source and key.
    pub fn first(source: &str, key: &str) -> Link {
        let target = Target::Exchange(String::new());
        Link { source: source.into(), key: key.into(), target, arguments: Headers::new() }
    }
}

impl From<Binding> for Link {
    fn from(Binding { exchange, queue, to_exchange, routing_key, arguments }: Binding) -> Link {
        let target = if queue.is_empty() { Target::Exchange(to_exchange) } else { Target::Queue(queue) };
        Link { source: exchange, key: routing_key, target, arguments }
    }
}

impl From<Link> for Binding {
    fn from(Link { source, key, target, arguments }: Link) -> Binding {
        let binding = Binding { exchange: source, routing_key: key, arguments, ..Binding::default() };
        match target {
            Target::Exchange(to_exchange) => Binding { to_exchange, ..binding },
            Target::Queue(queue) => Binding { queue, ..binding },
        }
    }
}

/// The default exchange, whose name is empty, is not among them: it has no settings and no bindings.
#[derive(Clone, Debug)]
pub struct Wiring {
    exchanges: OrdMap<String, Arc<ExchangeSpec>>,
    pub(super) links: OrdSet<Arc<Link>>,
    by_target: OrdMap<Target, OrdSet<Arc<Link>>>,
}

impl Default for Wiring {
    fn default() -> Wiring {
        let built_in = BUILT_IN.map(|(name, kind)| {
            (name, ExchangeSpec { name: name.into(), r#type: kind.into(), ..ExchangeSpec::default() })
        });
        Wiring { exchanges: built_in.into_iter().collect(), links: OrdSet::new(), by_target: OrdMap::new() }
    }
}

/// Its action and its target, for the audit log.
pub fn describe_wire(change: &Change) -> (&'static str, String) {
    let ends =
        |it: &Binding| format!("{} -> {}{} by {:?}", it.exchange, it.queue, it.to_exchange, it.routing_key);
    match change {
        Change::Declare(spec) => ("exchange create", spec.name.clone()),
        Change::Delete(name) | Change::DeleteIfUnused(name) => ("exchange delete", name.clone()),
        Change::Bind(binding) => ("exchange bind", ends(binding)),
        Change::Unbind(binding) => ("exchange unbind", ends(binding)),
    }
}

fn require(holds: bool, reason: Reason, problem: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal(reason, problem())) }
}

fn check_own(name: &str) -> Result<(), Refusal> {
    require(!name.is_empty() && !name.starts_with(RESERVED_PREFIX), Reason::NotOwner, || {
        format!(
            "the exchange name '{name}' is reserved: it may not be empty, nor start with '{RESERVED_PREFIX}'"
        )
    })
}

fn check_length(text: &str) -> Result<(), Refusal> {
    require(text.len() <= NAME_BYTES_MAX, Reason::Invalid, || {
        format!("a name or a routing key may have {NAME_BYTES_MAX} bytes")
    })
}

impl Wiring {
    pub fn exchange(&self, name: &str) -> Option<&ExchangeSpec> {
        self.exchanges.get(name).map(Arc::as_ref)
    }

    /// In the order of their names.
    pub fn exchanges(&self) -> impl Iterator<Item = &ExchangeSpec> {
        self.exchanges.values().map(Arc::as_ref)
    }

    pub fn bindings_of<'a>(&'a self, exchange: &'a str) -> impl Iterator<Item = Binding> + 'a {
        self.links_from(exchange, "").map(|link| Link::clone(link).into())
    }

    pub fn bindings_to(&self, queue: &str) -> Vec<Binding> {
        self.links_to(&Target::Queue(queue.into())).iter().map(|link| Link::clone(link).into()).collect()
    }

    /// Those of one exchange, from this key on.
    pub(super) fn links_from<'a>(
        &'a self,
        source: &'a str,
        key: &str,
    ) -> impl Iterator<Item = &'a Arc<Link>> + use<'a> {
        self.links.range(Link::first(source, key)..).take_while(move |link| link.source == source)
    }

    /// Returns whether anything changed. With a refusal, nothing has.
    pub(super) fn change(
        &mut self,
        change: Change,
        has_queue: impl Fn(&str) -> bool,
    ) -> Result<bool, Refusal> {
        match change {
            Change::Declare(spec) => self.declare(spec),
            Change::DeleteIfUnused(name) if self.links_from(&name, "").next().is_some() => {
                Err(refusal(Reason::Invalid, format!("the exchange '{name}' is in use")))
            }
            Change::Delete(name) | Change::DeleteIfUnused(name) => {
                check_own(&name).map(|()| self.delete(&name))
            }
            Change::Bind(binding) => {
                let link = Link::from(binding);
                self.check(&link, has_queue)?;
                Ok(self.add(link))
            }
            Change::Unbind(binding) => Ok(self.remove(vec![Arc::new(binding.into())])),
        }
    }

    fn declare(&mut self, spec: ExchangeSpec) -> Result<bool, Refusal> {
        let name = &spec.name;
        if let Some(old) = self.exchange(name) {
            let differing = [
                ("type", old.r#type != spec.r#type),
                ("durable", old.transient != spec.transient),
                ("auto_delete", old.auto_delete != spec.auto_delete),
                ("internal", old.internal != spec.internal),
                ("alternate-exchange", old.alternate != spec.alternate),
            ];
            let Some((setting, _)) = differing.into_iter().find(|(_, differs)| *differs) else {
                return Ok(false);
            };
            let problem = format!("inequivalent arg '{setting}' for exchange '{name}', which exists already");
            return Err(refusal(Reason::Exists, problem));
        }
        check_own(name)?;
        check_length(name).and(check_length(&spec.alternate))?;
        require(EXCHANGE_TYPES.contains(&spec.r#type.as_str()), Reason::Invalid, || {
            format!("an exchange's type must be one of: {}", EXCHANGE_TYPES.join(", "))
        })?;
        require(self.exchanges.len() < EXCHANGES_MAX, Reason::Full, || {
            format!("an environment has at most {EXCHANGES_MAX} exchanges")
        })?;
        self.exchanges.insert(name.clone(), Arc::new(spec));
        Ok(true)
    }

    fn check(&self, link: &Link, has_queue: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        let find = |name: &str| match self.exchange(name) {
            None if name.is_empty() => Err(refusal(Reason::NotOwner, "the default exchange cannot be bound")),
            found => found.ok_or_else(|| refusal(Reason::NotFound, format!("no exchange '{name}'"))),
        };
        let source = find(&link.source)?;
        match &link.target {
            Target::Exchange(name) => drop(find(name)?),
            Target::Queue(name) => {
                require(has_queue(name), Reason::NotFound, || format!("no queue '{name}'"))?
            }
        }
        check_length(&link.key)?;
        let bytes: usize = link.arguments.iter().map(|(name, value)| name.len() + value.len()).sum();
        require(bytes <= ARGUMENTS_BYTES_MAX, Reason::Invalid, || {
            format!("a binding's arguments may have {ARGUMENTS_BYTES_MAX} bytes")
        })?;
        require(
            source.r#type != "headers" || super::routing::Match::of(&link.arguments).is_some(),
            Reason::Invalid,
            || "x-match must be \"all\", \"any\", \"all-with-x\" or \"any-with-x\"".into(),
        )?;
        require(self.links.len() < BINDINGS_MAX, Reason::Full, || {
            format!("an environment has at most {BINDINGS_MAX} bindings")
        })
    }

    fn add(&mut self, link: Link) -> bool {
        let link = Arc::new(link);
        self.by_target.entry(link.target.clone()).or_default().insert(link.clone());
        self.links.insert(link).is_none()
    }

    fn links_to(&self, target: &Target) -> Vec<Arc<Link>> {
        self.by_target.get(target).into_iter().flatten().cloned().collect()
    }

    fn delete(&mut self, name: &str) -> bool {
        let existed = self.exchanges.remove(name).is_some();
        let mut links = self.links_to(&Target::Exchange(name.into()));
        links.extend(self.links_from(name, "").cloned());
        self.remove(links);
        existed
    }

    pub(super) fn forget_queue(&mut self, name: &str) {
        self.remove(self.links_to(&Target::Queue(name.into())));
    }

    /// An exchange with `auto_delete` goes with its last binding, and takes the bindings to it along.
    fn remove(&mut self, mut links: Vec<Arc<Link>>) -> bool {
        let before = self.links.len();
        while let Some(link) = links.pop() {
            if self.links.remove(&link).is_none() {
                continue;
            }
            if self
                .by_target
                .get_mut(&link.target)
                .is_some_and(|all| all.remove(&link).is_some() && all.is_empty())
            {
                self.by_target.remove(&link.target);
            }
            let is_spent = |source| self.links_from(source, "").next().is_none();
            if self.exchange(&link.source).is_some_and(|source| source.auto_delete) && is_spent(&link.source)
            {
                self.exchanges.remove(&link.source);
                links.extend(self.links_to(&Target::Exchange(link.source.clone())));
            }
        }
        self.links.len() < before
    }
}

impl From<WiringImage> for Wiring {
    fn from(image: WiringImage) -> Wiring {
        let exchanges = image.exchanges.into_iter().map(|spec| (spec.name.clone(), spec)).collect();
        let mut wiring = Wiring { exchanges, ..Wiring::default() };
        image.bindings.into_iter().for_each(|binding| _ = wiring.add(binding.into()));
        wiring
    }
}

impl From<&Wiring> for WiringImage {
    fn from(wiring: &Wiring) -> WiringImage {
        let bindings = wiring.links.iter().map(|link| Link::clone(link).into()).collect();
        WiringImage { exchanges: wiring.exchanges().cloned().collect(), bindings }
    }
}
