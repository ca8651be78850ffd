//! A proxy in front of each node's peer port, so that the link from any node to any other can be cut.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use prost::Message;
use quayside_protocol::internal::Greeting;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::NODES;
use crate::small_disk::RESERVE_MIB;

/// Pairs of a sender and a receiver.
type Cuts = BTreeSet<(usize, usize)>;

pub struct Links(watch::Sender<Cuts>);

impl Links {
    /// Also writes the nodes' configurations, which `quayside dev` then finds.
    pub fn start(dir: &Path) -> anyhow::Result<Links> {
        // Below the ports of outgoing connections, which could take one while its node is down.
        let bound = (rand::random_range(10_000..14_000)..)
            .filter_map(|port| std::net::TcpListener::bind(("127.0.0.1", port)).ok());
        let mut listeners: Vec<_> = bound.take(3 * NODES).collect();
        let addresses =
            listeners.iter().map(|listener| listener.local_addr()).collect::<io::Result<Vec<_>>>()?;
        let seeds: Vec<_> = addresses[..NODES].iter().map(SocketAddr::to_string).collect();
        fs::write(dir.join("secret"), format!("{:032x}", rand::random::<u128>()))?;
        let cuts = watch::Sender::default();
        for (node, listener) in listeners.drain(..NODES).enumerate() {
            let (name, peer, api) =
                (format!("n{}", node + 1), addresses[NODES + node], addresses[2 * NODES + node]);
            let config = format!(
                "name = '{name}'\ndata = '{name}'\napi_listen = '{api}'\namqp_listen = '127.0.0.1:0'\npeer_listen = '{peer}'\n\
                 peer_address = '{}'\n\
                 seeds = {seeds:?}\nsecret_file = 'secret'\ndisk_reserve_mib = {RESERVE_MIB}\n",
                seeds[node]
            );
            fs::write(dir.join(format!("{name}.toml")), config)?;
            listener.set_nonblocking(true)?;
            let (listener, seeds, cuts) = (TcpListener::from_std(listener)?, seeds.clone(), cuts.subscribe());
            tokio::spawn(async move {
                while let Ok((caller, _)) = listener.accept().await {
                    tokio::spawn(relay(caller, (node, peer), seeds.clone(), cuts.clone()));
                }
            });
        }
        Ok(Links(cuts))
    }

    pub fn cut(&self, cuts: impl IntoIterator<Item = (usize, usize)>) {
        self.0.send_replace(cuts.into_iter().collect());
    }
}

async fn relay(
    mut caller: TcpStream,
    (to, address): (usize, SocketAddr),
    seeds: Vec<String>,
    mut cuts: watch::Receiver<Cuts>,
) -> anyhow::Result<()> {
    let mut greeting = vec![0; caller.read_u32().await? as usize];
    caller.read_exact(&mut greeting).await?;
    let sender = Greeting::decode(greeting.as_slice())?.address;
    let link = (seeds.iter().position(|seed| *seed == sender).unwrap_or(to), to);
    let forward = async {
        let mut node = TcpStream::connect(address).await?;
        node.set_nodelay(true).and_then(|()| caller.set_nodelay(true))?;
        node.write_all(&[&(greeting.len() as u32).to_be_bytes(), greeting.as_slice()].concat()).await?;
        copy_bidirectional(&mut caller, &mut node).await
    };
    tokio::select! {
        biased;
        _ = cuts.wait_for(|cuts| cuts.contains(&link)) => {}
        ended = forward => return Ok(ended.map(drop)?),
    }
    // A cut is silent: the sender learns of it only once it is over.
    cuts.wait_for(|cuts| !cuts.contains(&link)).await?;
    Ok(())
}
