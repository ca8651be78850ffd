//! Whom the gate has let through on a connection, so that the connection ends with their right to it.

use std::collections::BTreeMap;

use tokio::sync::watch;

/// What the gate returns.
pub trait Pass: Clone + Send + Sync + 'static {
    /// The same for all requests of one caller.
    fn id(&self) -> &str;

    /// Returns once the gate would refuse that caller.
    fn withdrawn(self) -> impl Future<Output = ()> + Send;
}

/// By id, whether each has been withdrawn. A proxy's connection may carry those of several callers.
pub struct Passes {
    sender: watch::Sender<BTreeMap<String, bool>>,
    /// Dropping it ends the tasks that watch them.
    receiver: watch::Receiver<BTreeMap<String, bool>>,
}

impl Default for Passes {
    fn default() -> Passes {
        let (sender, receiver) = watch::channel(BTreeMap::new());
        Passes { sender, receiver }
    }
}

impl Passes {
    pub fn note(&self, pass: &impl Pass) {
        if self.receiver.borrow().contains_key(pass.id()) {
            return;
        }
        let (id, pass, sender) = (pass.id().to_owned(), pass.clone(), self.sender.clone());
        sender.send_modify(|passes| _ = passes.insert(id.clone(), false));
        tokio::spawn(async move {
            tokio::select! {
                () = pass.withdrawn() => sender.send_modify(|passes| _ = passes.insert(id, true)),
                () = sender.closed() => {}
            }
        });
    }

    pub async fn any_withdrawn(&self) {
        drop(self.receiver.clone().wait_for(|passes| passes.values().any(|&withdrawn| withdrawn)).await);
    }

    pub async fn all_withdrawn(&self) {
        self.any_withdrawn().await;
        drop(self.receiver.clone().wait_for(|passes| passes.values().all(|&withdrawn| withdrawn)).await);
    }
}
