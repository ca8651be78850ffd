//! A cluster of RabbitMQ or NATS, run by `scripts/peers`.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::broker::NODES;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/peers");

/// Stops its nodes when dropped.
pub struct Peer {
    product: &'static str,
    dir: PathBuf,
    pub ports: Vec<u16>,
    pub process_ids: Vec<u32>,
}

impl Peer {
    pub fn start(product: &'static str, dir: &Path) -> anyhow::Result<Peer> {
        let listeners = [(); NODES].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listeners = listeners.into_iter().map(|listener| Ok(listener?.local_addr()?.port()));
        let ports = listeners.collect::<anyhow::Result<_>>()?;
        let mut peer = Peer { product, dir: dir.to_owned(), ports, process_ids: Vec::new() };
        peer.restart()?;
        Ok(peer)
    }

    /// Kills all nodes that run, and starts them all.
    pub fn restart(&mut self) -> anyhow::Result<()> {
        let ports = self.ports.iter().map(u16::to_string);
        output(Command::new(SCRIPT).args(["start", self.product]).arg(&self.dir).args(ports))?;
        let id = |node| Ok(fs::read_to_string(self.dir.join(format!("n{node}.pid")))?.trim().parse()?);
        self.process_ids = (1..=NODES).map(id).collect::<anyhow::Result<_>>()?;
        Ok(())
    }

    /// From the line of the log that announces it.
    pub fn version(&self) -> anyhow::Result<String> {
        let log = fs::read_to_string(self.dir.join("n1.log"))?;
        let rest = ["Starting RabbitMQ ", "Version: "].iter().find_map(|lead| Some(log.split_once(lead)?.1));
        Ok(rest
            .and_then(|rest| rest.split_whitespace().next())
            .context("the log names no version")?
            .to_owned())
    }

    /// RabbitMQ's queues, each with its `name`, its `leader`, and the members that are `online`.
    pub fn rabbitmq_queues(&self) -> anyhow::Result<Vec<Value>> {
        let list = ["list_queues", "name", "leader", "online", "--formatter", "json"];
        Ok(serde_json::from_slice(&output(
            Command::new(SCRIPT).arg("rabbitmqctl").arg(&self.dir).args(list),
        )?)?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Err(error) = output(Command::new(SCRIPT).arg("stop").arg(&self.dir)) {
            eprintln!("{error:#}");
        }
    }
}

fn output(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {SCRIPT}"))?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(output.stdout)
}
