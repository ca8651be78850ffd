//! Runs the cores' machines as actors, and carries out their effects. Nothing here decides anything.

mod client;
mod disk;
mod shell;
mod worker;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use actix::{Actor, Addr};
use parking_lot::RwLock;
use quayside_core::boot::Booted;
use quayside_core::catalog::Catalog;
use quayside_core::peers::Peers;
use quayside_core::router::Notice;
use quayside_core::{Address, ClientId, Event, FIRST_OUTSIDE_CLIENT, Limits, Sight, Spawn, StoreId};
use quayside_storage::{Engine, Error, Store};
use tokio::sync::{mpsc, watch};

pub use self::client::LocalClient;
use self::disk::Disk;
use self::shell::{Delivery, Shell};
pub use self::worker::{Tool, Workshop};
use crate::peer::Links;

/// What the API answers from.
#[derive(Clone, Default)]
pub struct View {
    pub catalog: Arc<Catalog>,
    pub peers: Arc<Peers>,
    /// All live nodes have applied the catalog up to this revision.
    pub agreed: u64,
    /// Some node has applied it up to this one.
    pub announced: u64,
    /// This node is leaving, and has nothing more to hand over.
    pub handed_over: bool,
    pub removed: bool,
}

enum Mailbox {
    Machine(Addr<Shell>),
    Client(mpsc::UnboundedSender<(ClientId, Notice)>),
}

pub struct Node {
    pub store: StoreId,
    pub boot: u64,
    pub limits: Limits,
    started: Instant,
    mailboxes: RwLock<HashMap<Address, Mailbox>>,
    next_client: AtomicU64,
    next_block: AtomicU64,
    disk: Disk,
    /// `None` in a node that has no peers.
    links: Option<Arc<Links>>,
    workshop: Box<dyn Workshop>,
    view: watch::Sender<View>,
    failure: watch::Sender<Option<Error>>,
}

impl Node {
    /// All machines run on the calling thread, which must be an actix system's.
    pub fn start<E: Engine + Send + Sync + 'static>(
        store: Store<E>,
        booted: Booted,
        limits: Limits,
        links: Option<Arc<Links>>,
        workshop: impl Workshop + 'static,
    ) -> Arc<Node> {
        let node = Arc::new(Node {
            store: booted.store,
            boot: booted.boot,
            limits,
            started: Instant::now(),
            mailboxes: RwLock::default(),
            next_client: AtomicU64::new(FIRST_OUTSIDE_CLIENT),
            next_block: AtomicU64::default(),
            disk: Disk::default(),
            links,
            workshop: Box::new(workshop),
            view: watch::Sender::default(),
            failure: watch::Sender::default(),
        });
        node.disk.start(store, &node);
        for (address, spawn) in booted.machines {
            node.spawn(address, spawn);
        }
        node
    }

    fn spawn(self: &Arc<Node>, address: Address, spawn: Spawn) {
        let actor = Shell::new(self.clone(), address, spawn).start();
        self.mailboxes.write().insert(address, Mailbox::Machine(actor));
    }

    /// Mailboxes have no limit of their own: the cores' windows and credit bound each flow.
    pub fn tell(&self, address: Address, event: Event) {
        match (self.mailboxes.read().get(&client::mailbox_of(address)), address, event) {
            (Some(Mailbox::Machine(actor)), _, event) => actor.do_send(Delivery(event)),
            (Some(Mailbox::Client(notices)), Address::Client(client), Event::Notice(notice)) => {
                drop(notices.send((client, notice)));
            }
            _ => {}
        }
    }

    fn show(&self, sight: Sight) {
        self.view.send_modify(|view| match sight {
            Sight::Catalog(catalog) => view.catalog = catalog,
            Sight::Peers(peers) => view.peers = peers,
            Sight::Agreed(revision) => view.agreed = revision,
            Sight::Announced(revision) => view.announced = revision,
            Sight::HandedOver => view.handed_over = true,
            Sight::Removed => view.removed = true,
        });
    }

    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub async fn view_when(&self, condition: impl FnMut(&View) -> bool) -> View {
        self.view.subscribe().wait_for(condition).await.expect("the node holds the sender").clone()
    }

    /// Returns once this node has been told to stop.
    pub async fn leaving(&self) {
        self.view_when(|view| view.peers.is_leaving(self.store)).await;
    }

    fn fail(&self, error: Error) {
        self.failure.send_modify(|failure| {
            failure.get_or_insert(error);
        });
    }

    /// Returns when the store can no longer be trusted, and the node must stop.
    pub async fn failure(&self) -> Error {
        let mut failure = self.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.expect("the node holds the sender");
        failure.clone().expect("it was waited for")
    }

    /// Closes the store. Nothing is written after this.
    pub fn stop(&self) {
        self.disk.stop();
    }
}

/// A node that went on without one of its parts would look healthy and do nothing.
fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}
