//! `quayside dev`: a cluster of real processes on this machine.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use quayside_client::Client;
use quayside_core::catalog::DEFAULT_ENV;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::config::{Config, read_toml};
use crate::data_folder::{TOKEN_FILE, random_secret, write_private};
use crate::serve::stop_signal;

const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// Below the ports that Linux gives to outgoing connections, which could take one while its node is down.
const PORTS: std::ops::Range<u16> = 15_000..32_000;

struct Process {
    config: Config,
    config_path: PathBuf,
    log_path: PathBuf,
    child: Child,
}

pub async fn dev(nodes: u16, dir: &Path, allow_guest: bool) -> anyhow::Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let dir = dir.canonicalize()?;
    let lock = File::open(&dir)?;
    lock.try_lock().with_context(|| format!("a cluster is running in {} already", dir.display()))?;
    let summary_path = dir.join("cluster.json");
    if summary_path.exists() {
        fs::remove_file(&summary_path)?;
    }
    let mut stopped = std::pin::pin!(stop_signal()?);
    let mut claims = Vec::new();
    let mut processes = configure(nodes, &dir, allow_guest, &mut claims)?
        .into_iter()
        .map(start)
        .collect::<anyhow::Result<Vec<_>>>()?;
    let result = tokio::select! {
        () = &mut stopped => Ok(()),
        result = run(&mut processes, &summary_path) => result,
    };
    join_all(processes.iter_mut().map(|process| stop(&mut process.child))).await;
    result
}

/// A port is unbound until its node starts, and again while that is down. The claim keeps another `dev` off it.
fn reserve(port: u16) -> std::io::Result<(SocketAddr, UnixListener)> {
    let name = std::os::unix::net::SocketAddr::from_abstract_name(format!("quayside-dev-{port}"))?;
    let claim = UnixListener::bind_addr(&name)?;
    Ok((TcpListener::bind(("127.0.0.1", port))?.local_addr()?, claim))
}

/// Returns the paths of the nodes' files. A folder that has them starts its cluster again.
fn configure(
    nodes: u16,
    dir: &Path,
    allow_guest: bool,
    claims: &mut Vec<UnixListener>,
) -> anyhow::Result<Vec<PathBuf>> {
    let path_of = |number: u16| dir.join(format!("n{number}.toml"));
    let (paths, present): (Vec<_>, _) =
        ((1..=nodes).map(path_of).collect(), (1..).take_while(|&n| path_of(n).exists()).count());
    if present > 0 {
        ensure!(
            present == paths.len(),
            "{} holds a cluster of {present} nodes; give --nodes {present}",
            dir.display()
        );
        for path in &paths {
            let (config, _): (Config, _) = read_toml(path)?;
            if config.allow_guest != allow_guest {
                fs::write(path, toml::to_string(&Config { allow_guest, ..config })?)?;
            }
        }
        return Ok(paths);
    }
    let candidates = (0..10_000).filter_map(|_| reserve(rand::random_range(PORTS)).ok());
    let addresses: Vec<_>;
    (addresses, *claims) = candidates.take(3 * paths.len()).unzip();
    ensure!(addresses.len() == 3 * paths.len(), "too few loopback ports are free");
    let [api, peer, amqp] = [0, 1, 2].map(|kind| &addresses[kind * paths.len()..][..paths.len()]);
    write_private(&dir.join("cluster.secret"), &random_secret())?;
    let others = (1..=nodes).map(|number| format!("n{number}").into());
    let private_files: Vec<PathBuf> = others.chain(["cluster.json".into()]).collect();
    for (place, path) in paths.iter().enumerate().rev() {
        let name = format!("n{}", place + 1);
        let config = Config {
            data: name.clone().into(),
            name,
            api_listen: api[place],
            peer_listen: peer[place],
            amqp_listen: amqp[place],
            allow_guest,
            seeds: peer.iter().map(SocketAddr::to_string).collect(),
            secret_file: Some("cluster.secret".into()),
            private_files: private_files.clone(),
            ..Config::default()
        };
        fs::write(path, toml::to_string(&config)?)?;
    }
    Ok(paths)
}

fn start(config_path: PathBuf) -> anyhow::Result<Process> {
    let (config, log_path) = (Config::read(&config_path)?, config_path.with_extension("log"));
    let log = File::options().create(true).append(true).open(&log_path)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--stop-with-parent", "--config"]).arg(&config_path);
    let child =
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true).spawn()?;
    Ok(Process { config, config_path, log_path, child })
}

async fn run(processes: &mut [Process], summary_path: &Path) -> anyhow::Result<()> {
    let token = tokio::time::timeout(START_LIMIT, wait_until_ready(processes)).await;
    let token = token.context("the cluster did not form; see the nodes' logs")??;
    let nodes = processes.iter().map(|Process { config, config_path, child, .. }| {
        let amqp_port = config.amqp_listen.port();
        json!({"name": config.name, "pid": child.id(), "url": url(config), "amqp_port": amqp_port, "config": config_path})
    });
    let summary = json!({"token": token, "nodes": nodes.collect::<Vec<_>>()});
    write_private(summary_path, &format!("{summary:#}\n"))?;
    for Process { config, log_path, .. } in processes.iter() {
        println!(
            "{}  {}  amqp://{}  log: {}",
            config.name,
            url(config),
            config.amqp_listen,
            log_path.display()
        );
    }
    println!("The cluster is ready, and its token is in {}. Ctrl-C stops it.", summary_path.display());
    let exits = processes.iter_mut().map(|process| async {
        let status =
            process.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let (name, config) = (&process.config.name, process.config_path.display());
        tracing::warn!("{name} has stopped ({status}). To start it again: quayside serve --config {config}");
    });
    join_all(exits).await;
    std::future::pending().await
}

fn url(config: &Config) -> String {
    format!("http://{}", config.api_listen)
}

/// Returns the token, once each node sees all others and a leader.
async fn wait_until_ready(processes: &mut [Process]) -> anyhow::Result<String> {
    loop {
        tokio::time::sleep(Duration::from_millis(25)).await;
        let token = fs::read_to_string(processes[0].config.data.join(TOKEN_FILE)).unwrap_or_default();
        let (count, mut ready) = (processes.len(), true);
        for process in processes.iter_mut() {
            if process.child.try_wait()?.is_some() {
                let log = fs::read_to_string(&process.log_path)?;
                bail!("{} did not start: {}", process.config.name, log.lines().last().unwrap_or_default());
            }
            if ready {
                let nodes = Client::new(&url(&process.config), &token, DEFAULT_ENV)?
                    .nodes()
                    .await
                    .unwrap_or_default();
                ready = nodes.iter().filter(|node| node.status != "down" && !node.role.is_empty()).count()
                    >= count;
            }
        }
        if ready {
            return Ok(token.trim().to_owned());
        }
    }
}

async fn stop(child: &mut Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        let _ = kill_process(pid, Signal::TERM);
        if tokio::time::timeout(STOP_LIMIT, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
    }
}
