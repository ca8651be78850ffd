//! `quayside serve`: one node of a cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use quayside_core::{Address, Event, Limits};
use quayside_storage::Error;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::api::{self, AmqpPort, Door, Ports};
use crate::config::Config;
use crate::data_folder::{DataFolder, Entry};
use crate::peer::{Credentials, Links};
use crate::runtime::Node;
use crate::transport::{Closing, raise_open_files, tls};
use crate::workshop::{OwnFiles, StreamWorkshop};

const DISK_CHECK: Duration = Duration::from_millis(250);
/// For work to be handed over and calls to end, after SIGTERM.
const HANDOVER_LIMIT: Duration = Duration::from_secs(10);
/// For the last heartbeat to leave.
const FAREWELL: Duration = Duration::from_millis(50);

/// Takes over the signals at once, and returns a future that waits for one.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (see {key})"))
}

pub async fn serve(config: Config) -> anyhow::Result<()> {
    let limits = Limits::default();
    let for_clients =
        |protocols| config.api_tls.as_ref().map(|it| tls::for_clients(it, protocols)).transpose();
    let (api_tls, amqp_tls) = (for_clients(&["h2", "http/1.1"]).context("api_tls")?, for_clients(&[])?);
    let peer_tls = config.peer_tls.as_ref().map(tls::Mutual::new).transpose().context("peer_tls")?;
    raise_open_files();
    let folder = DataFolder::lock(&config.data)?;
    let api_listener = bind(config.api_listen, "api_listen").await?;
    let peer_listener = bind(config.peer_listen, "peer_listen").await?;
    let amqp_listener = bind(config.amqp_listen, "amqp_listen").await?;
    let Entry { seeds, secret } = folder.entry(&config)?;
    let (store, booted) = folder.recover(&config, &seeds, &limits)?;
    let stopped = stop_signal()?;

    let links = Links::new(Credentials::new(&secret, peer_tls, booted.store, config.address()));
    let own = OwnFiles::new(config.private_files.iter().chain([&folder.path]).cloned());
    let node = Node::start(store, booted, limits, Some(links.clone()), StreamWorkshop(own.clone()));
    tokio::spawn(links.listen(peer_listener, node.clone()));
    let secure = if api_tls.is_some() { "s" } else { "" };
    tracing::info!("node {} serves http{secure}://{}", config.name, api_listener.local_addr()?);
    tracing::info!("AMQP clients reach it at amqp{secure}://{}", amqp_listener.local_addr()?);
    let amqp = AmqpPort {
        listener: amqp_listener.into_std()?,
        tls: amqp_tls,
        takes_plain: config.allow_unencrypted,
        allow_guest: config.allow_guest,
    };
    let token_grace = Duration::from_secs(config.token_grace_s.into());
    let (closing, is_closing) = watch::channel(false);
    let door = Door { secret, has_peer_tls: config.peer_tls.is_some() };
    let ports =
        Ports { listener: api_listener.into_std()?, tls: api_tls, amqp, closing: Closing(is_closing) };
    let api = api::start(ports, node.clone(), own, door, token_grace);
    let leave = async {
        tokio::select! {
            () = stopped => tracing::info!("handing the work over; another signal stops the node at once"),
            _ = node.view_when(|view| view.removed) => {
                tracing::warn!("this node has been removed from its cluster, and stops; to rejoin, empty {}", folder.path.display());
            }
        }
        let hurried = stop_signal()?;
        tokio::select! {
            _ = timeout(HANDOVER_LIMIT, hand_over(&node, closing)) => {}
            () = hurried => {}
        }
        node.tell(Address::Liveness, Event::Left);
        tokio::time::sleep(FAREWELL).await;
        Ok(())
    };

    let result = tokio::select! {
        result = leave => result,
        error = api => Err(error.context("the API has stopped")),
        error = watch_disk(&folder, config.disk_reserve_mib.saturating_mul(1 << 20), &node) => Err(error),
        error = node.failure() => Err(match &error {
            Error::Damaged(reason) => match folder.mark_damaged(reason) {
                Ok(()) => anyhow!("{error}. Start the node again, and other nodes rebuild its replicas"),
                Err(unmarked) => anyhow!("{error}. Move {} away: {unmarked}", folder.path.display()),
            },
            _ => anyhow!("the disk failed, so the node stops: {error}"),
        }),
    };
    node.stop();
    result
}

async fn hand_over(node: &Node, closing: watch::Sender<bool>) {
    node.tell(Address::Liveness, Event::Leave);
    closing.send_replace(true);
    node.view_when(|view| view.handed_over || view.removed).await;
    closing.closed().await;
}

async fn watch_disk(folder: &DataFolder, reserve_bytes: u64, node: &Arc<Node>) -> anyhow::Error {
    let (folder_path, mut low) = (folder.path.display(), false);
    loop {
        let free_bytes = match folder.free_bytes() {
            Ok(free_bytes) => free_bytes,
            Err(error) => return anyhow!("cannot see how much room {folder_path} has: {error}"),
        };
        // The margin keeps it from switching at each write.
        if low != (free_bytes < reserve_bytes.saturating_add(if low { reserve_bytes / 8 } else { 0 })) {
            low = !low;
            let state = if low { "pauses" } else { "resumes" };
            tracing::warn!("{folder_path} has {} MiB free, so publishing {state}", free_bytes >> 20);
            node.tell(Address::Liveness, Event::DiskLow(low));
        }
        tokio::time::sleep(DISK_CHECK).await;
    }
}
