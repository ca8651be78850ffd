//! How async code on this node talks to a group, through the router.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use quayside_core::router::{Notice, Request};
use quayside_core::{Address, CATALOG, ClientId, Event, GroupId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Answer, CatalogCommand, Command, Refusal, command, query::Question};
use quayside_protocol::v1::AuditEntry;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Mailbox, Node};

/// Dropping it ends its consumer and its query. Commands that it has submitted go on.
pub struct LocalClient {
    node: Arc<Node>,
    id: ClientId,
    group: GroupId,
    notices: UnboundedReceiver<Notice>,
    must_close: bool,
}

impl Node {
    pub fn client(self: &Arc<Node>, group: GroupId) -> LocalClient {
        let (id, (sender, notices)) = (self.next_client.fetch_add(1, Relaxed), unbounded_channel());
        self.mailboxes.write().insert(Address::Client(id), Mailbox::Client(sender));
        LocalClient { node: self.clone(), id, group, notices, must_close: false }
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
        self.notices.recv().await.expect("the sender is dropped only with this client")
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
