//! A cluster of real processes, driven as a user would drive it. Anything unexpected panics.

mod database;
mod process;

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use database::query;
pub use process::{Process, Signal, cpu_seconds, peak_mib};
use serde_json::Value;

const WAIT_LIMIT: Duration = Duration::from_secs(180);

/// Asks again and again, until there is an answer.
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(started.elapsed() < WAIT_LIMIT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a command that must succeed, and returns what it printed.
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).expect("UTF-8")
}

/// A stream that lands `inbox/*.csv`, with no wait for files to settle.
pub fn stream_spec(name: &str, url: &str) -> String {
    format!(
        "[[stream]]\nname = '{name}'\n\
         [stream.connector]\ntype = 'directory'\npath = 'inbox'\npattern = '*.csv'\nsettle_ms = 0\n\
         [stream.sink]\nurl = '{url}'\n"
    )
}

/// Below the ports of `quayside dev` and of outgoing connections, and other ones at each call.
pub fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let ports =
        std::iter::repeat_with(|| 10_000 + (std::process::id() * 64 + TRIED.fetch_add(1, Relaxed)) % 5000);
    let mut free =
        ports.filter_map(|port| TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok());
    std::array::from_fn(|_| free.next().expect("it is endless"))
}

pub struct Node {
    pub name: String,
    pub url: String,
    pub amqp_port: u16,
    pub config: PathBuf,
    pub process: Process,
    /// Set once this, and not `dev`, has started the node.
    child: Option<Child>,
}

/// Stops its processes when dropped.
pub struct Cluster {
    binary: PathBuf,
    pub dir: PathBuf,
    pub token: String,
    pub nodes: Vec<Node>,
    dev: Child,
}

impl Cluster {
    /// Runs `quayside dev` in `dir`, which also gets a folder `inbox`.
    pub fn start(binary: impl Into<PathBuf>, dir: &Path, nodes: usize) -> Cluster {
        let (binary, summary, log) = (binary.into(), dir.join("cluster.json"), dir.join("dev.log"));
        fs::create_dir_all(dir.join("inbox")).expect("a folder");
        drop(fs::remove_file(&summary));
        let mut dev = Command::new(&binary);
        dev.args(["dev", "--nodes", &nodes.to_string(), "--dir"]).arg(dir);
        let dev = dev
            .stdout(Stdio::null())
            .stderr(File::create(&log).expect("a log"))
            .spawn()
            .expect("quayside runs");
        let mut cluster =
            Cluster { binary, dir: dir.to_owned(), token: String::new(), nodes: Vec::new(), dev };
        let summary = wait_for("cluster.json", || {
            assert!(
                matches!(cluster.dev.try_wait(), Ok(None)),
                "{}",
                fs::read_to_string(&log).unwrap_or_default()
            );
            fs::read(&summary).ok()
        });
        let summary: Value = serde_json::from_slice(&summary).expect("JSON");
        let text = |value: &Value| value.as_str().expect("a text").to_owned();
        cluster.token = text(&summary["token"]);
        cluster.nodes.extend(summary["nodes"].as_array().expect("a list").iter().map(|node| Node {
            name: text(&node["name"]),
            url: text(&node["url"]),
            amqp_port: node["amqp_port"].as_u64().expect("a port") as u16,
            config: text(&node["config"]).into(),
            process: Process::open(node["pid"].as_u64().expect("a pid") as u32),
            child: None,
        }));
        cluster
    }

    pub fn amqp_url(&self, node: usize) -> String {
        format!("amqp://user:{}@127.0.0.1:{}/%2f", self.token, self.nodes[node].amqp_port)
    }

    pub fn data(&self, node: usize) -> PathBuf {
        self.dir.join(&self.nodes[node].name)
    }

    /// What the node's files take up. One may vanish while they are counted.
    pub fn disk_mib(&self, node: usize) -> u64 {
        let files = fs::read_dir(self.data(node).join("store/rocksdb")).expect("the node's store").flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum::<u64>() >> 20
    }

    pub fn log(&self, node: usize) -> PathBuf {
        self.nodes[node].config.with_extension("log")
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].process.kill();
        if let Some(mut child) = self.nodes[node].child.take() {
            child.wait().expect("it has ended");
        }
    }

    /// As a service manager would. Returns once the node has ended.
    pub fn stop(&mut self, node: usize) {
        self.nodes[node].process.signal(Signal::TERM);
        wait_for("a node to stop", || self.nodes[node].process.has_ended().then_some(()));
    }

    /// Runs `quayside join` with a new token from the node `through`, and waits until that lists the new node.
    pub fn join(&mut self, name: &str, through: usize, more: &[&str]) {
        let token = stdout_of(&mut self.command(through, &["node", "token"]));
        let [api, peer, amqp] = free_addresses();
        let mut join = self.command(through, &["join", "--name", name, "--token", token.trim()]);
        for (flag, address) in [("--api-listen", api), ("--peer-listen", peer), ("--amqp-listen", amqp)] {
            join.args([flag, &address.to_string()]);
        }
        let config = self.dir.join(format!("{name}.toml"));
        let log = File::create(config.with_extension("log")).expect("a log");
        let child = join.args(more).stderr(log).spawn().expect("quayside runs");
        let (process, url) = (Process::open(child.id()), format!("http://{api}"));
        self.nodes.push(Node {
            name: name.into(),
            url,
            amqp_port: amqp.port(),
            config,
            process,
            child: Some(child),
        });
        self.wait_for_node(self.nodes.len() - 1, name, "up");
    }

    pub fn wait_for_node(&self, asked: usize, name: &str, status: &str) -> Value {
        wait_for(&format!("{name} to be {status}"), || {
            let nodes = self.json(asked, &["node", "list"])?;
            nodes.as_array()?.iter().find(|node| node["name"] == name && node["status"] == status).cloned()
        })
    }

    /// Kills the node if it runs, and starts it again.
    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        let log = File::options().create(true).append(true).open(self.log(node)).expect("the node's log");
        let mut serve = Command::new(&self.binary);
        let child = serve.args(["serve", "--config"]).arg(&self.nodes[node].config).stderr(log).spawn();
        let child = self.nodes[node].child.insert(child.expect("quayside runs"));
        self.nodes[node].process = Process::open(child.id());
    }

    /// The command line, aimed at one node.
    pub fn command(&self, node: usize, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("QUAYSIDE_SERVER", &self.nodes[node].url).env("QUAYSIDE_TOKEN", &self.token);
        command.args(arguments).current_dir(&self.dir);
        command
    }

    /// `None` if the command fails, as while the node starts.
    pub fn json(&self, node: usize, arguments: &[&str]) -> Option<Value> {
        let output = self.command(node, arguments).arg("--json").output().expect("quayside runs");
        output.status.success().then(|| serde_json::from_slice(&output.stdout).expect("JSON"))
    }

    pub fn apply(&self, spec: &str) -> String {
        fs::write(self.dir.join("spec.toml"), spec).expect("a file");
        stdout_of(&mut self.command(0, &["apply", "spec.toml"]))
    }

    /// Waits until the first item of `KIND list` meets the condition, and returns it.
    pub fn wait_for(&self, node: usize, kind: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(kind, || self.json(node, &[kind, "list"]).map(|list| list[0].clone()).filter(&condition))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.kill(node));
        drop(self.dev.kill().and_then(|()| self.dev.wait()));
        for node in (0..self.nodes.len()).filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.log(node)).unwrap_or_default();
            let tail = log.floor_char_boundary(log.len().saturating_sub(4000));
            eprintln!("--- {}\n{}", self.nodes[node].name, &log[tail..]);
        }
    }
}
