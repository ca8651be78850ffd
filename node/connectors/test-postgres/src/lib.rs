//! A throwaway PostgreSQL server on loopback, with the default durability settings.
//!
//! It serves tests and benchmarks, so every failure is a panic that says what went wrong.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// Stops the server when dropped.
pub struct Postgres {
    folder: TempDir,
    programs: PathBuf,
    port: u16,
    as_nobody: bool,
}

impl Postgres {
    pub fn start() -> Postgres {
        let folder = tempfile::Builder::new().prefix("quayside-pg-").tempdir().expect("a temporary folder");
        let as_nobody = folder.path().metadata().expect("the temporary folder").uid() == 0;
        if as_nobody {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).expect("handing the folder to `nobody`");
        }
        let mut server = Postgres { folder, programs: find_programs(), port: 0, as_nobody };
        let options =
            ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"];
        server.check("initdb", server.run("initdb", &options));

        // Another process may take the port between our look and the server's bind.
        let mut attempts_left = 5;
        loop {
            server.port = free_port();
            let output = server.launch();
            attempts_left -= 1;
            if output.status.success() || attempts_left == 0 {
                server.check("pg_ctl start", output);
                return server;
            }
        }
    }

    /// Of the database `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Returns the new database's URL.
    pub fn create_database(&self, name: &str) -> String {
        let port = self.port.to_string();
        let options = ["-h", "127.0.0.1", "-p", &port, "-U", "postgres", name];
        self.check("createdb", self.run("createdb", &options));
        self.url_of(name)
    }

    /// Stops the server as a crash would, if it runs.
    pub fn stop(&self) {
        self.run("pg_ctl", &["stop", "-D", "data", "-m", "immediate", "-w"]);
    }

    /// Stops the server if it runs, and starts it on the same port.
    pub fn restart(&self) {
        self.stop();
        self.check("pg_ctl start", self.launch());
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    fn launch(&self) -> Output {
        let options = format!("-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories=", self.port);
        self.run("pg_ctl", &["start", "-D", "data", "-l", "log", "-w", "-o", &options])
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null());
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output().unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
    }

    fn check(&self, step: &str, output: Output) {
        assert!(
            output.status.success(),
            "{step} failed: {}{}",
            String::from_utf8_lossy(&output.stderr),
            fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
        );
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a free port").port()
}

/// The newest of Debian's installations, or else the one on `PATH`.
fn find_programs() -> PathBuf {
    let version = |folder: &Path| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let installations = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut installations: Vec<PathBuf> = installations.map(|entry| entry.path()).collect();
    installations.sort_by_key(|folder| std::cmp::Reverse(version(folder)));
    let path = std::env::var_os("PATH").unwrap_or_default();
    installations
        .into_iter()
        .map(|folder| folder.join("bin"))
        .chain(std::env::split_paths(&path))
        .find(|folder| folder.join("initdb").is_file())
        .expect("PostgreSQL's initdb is not installed; install the package `postgresql`")
}
