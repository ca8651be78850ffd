//! How async code on this node talks to a group, through the router.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use quayside_amqp::CLIENT_IDS;
use quayside_core::router::{Notice, Request};
use quayside_core::{Address, CATALOG, ClientId, Event, GroupId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Answer, CatalogCommand, Command, Refusal, command, query::Question};
use quayside_protocol::v1::AuditEntry;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Mailbox, Node};

/// Ids with this bit are given out in blocks.
const IN_BLOCK: ClientId = 1 << 63;

pub(super) fn mailbox_of(address: Address) -> Address {
    match address {
        Address::Client(client @ IN_BLOCK..) => Address::Client(client - client % CLIENT_IDS),
        other => other,
    }
}

/// `CLIENT_IDS` clients with one mailbox. Their owner must end their consumers.
pub struct ClientBlock {
    node: Arc<Node>,
    pub first: ClientId,
    pub notices: UnboundedReceiver<(ClientId, Notice)>,
}

impl ClientBlock {
    pub fn request(&self, client: ClientId, group: GroupId, request: Request) {
        self.node.tell(Address::Router, Event::Request(client, group, request));
    }
}

impl Drop for ClientBlock {
    fn drop(&mut self) {
        self.node.mailboxes.write().remove(&Address::Client(self.first));
    }
}

/// Dropping it ends its consumer and its query. Commands that it has submitted go on.
pub struct LocalClient {
    node: Arc<Node>,
    id: ClientId,
    group: GroupId,
    notices: UnboundedReceiver<(ClientId, Notice)>,
    must_close: bool,
}

impl Node {
    pub fn client(self: &Arc<Node>, group: GroupId) -> LocalClient {
        let (id, (sender, notices)) = (self.next_client.fetch_add(1, Relaxed), unbounded_channel());
        self.mailboxes.write().insert(Address::Client(id), Mailbox::Client(sender));
        LocalClient { node: self.clone(), id, group, notices, must_close: false }
    }

    pub fn client_block(self: &Arc<Node>) -> ClientBlock {
        let (sender, notices) = unbounded_channel();
        let mut mailboxes = self.mailboxes.write();
        // The ids come round again after 2^31 blocks.
        let mut firsts = std::iter::repeat_with(|| IN_BLOCK | self.next_block.fetch_add(CLIENT_IDS, Relaxed));
        let first =
            firsts.find(|&first| !mailboxes.contains_key(&Address::Client(first))).expect("it is endless");
        mailboxes.insert(Address::Client(first), Mailbox::Client(sender));
        ClientBlock { node: self.clone(), first, notices }
    }

    /// Waits for as long as the group has no leader.
    pub async fn submit(self: &Arc<Node>, group: GroupId, commands: Vec<Command>) -> Result<u64, Refusal> {
        let mut client = self.client(group);
        client.request(Request::Submit { ticket: 0, commands });
        loop {
            if let Notice::Done { result, .. } = client.notice().await {
                return result;
            }
        }
    }

    /// Returns the catalog's revision after it.
    pub async fn change(
        self: &Arc<Node>,
        change: Option<Change>,
        audit: Vec<AuditEntry>,
    ) -> Result<u64, Refusal> {
        self.submit(CATALOG, vec![command::Kind::Catalog(Box::new(CatalogCommand { change, audit })).into()])
            .await
    }

    /// Waits for as long as the group has no leader. `None` if it is deleted.
    pub async fn ask(self: &Arc<Node>, group: GroupId, question: Question) -> Option<Answer> {
        let mut client = self.client(group);
        client.request(Request::Query { ticket: 0, question });
        match client.notice().await {
            Notice::Answer(answer) => Some(*answer),
            _ => None,
        }
    }
}

impl LocalClient {
    pub fn request(&mut self, request: Request) {
        self.must_close |= !matches!(request, Request::Submit { .. });
        self.node.tell(Address::Router, Event::Request(self.id, self.group, request));
    }

    pub async fn notice(&mut self) -> Notice {
        self.notices.recv().await.expect("the sender is dropped only with this client").1
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        if self.must_close {
            self.request(Request::Close);
        }
        self.node.mailboxes.write().remove(&Address::Client(self.id));
    }
}
