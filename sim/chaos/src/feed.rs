//! Drops files of numbered records into the stream's folder, and reads back where they ended up.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, ensure};
use quayside_client::Client;
use quayside_sim::history::StreamHistory;
use quayside_test_cluster::{Cluster, query, wait_for};

pub const STREAM: &str = "records";
/// Small batches, so that most faults find a file half read.
pub const PARSER: &str = "[stream.parser]\ntype.amount = 'integer'\nbatch_bytes = 16384\n";
const PAUSE: Duration = Duration::from_millis(500);

pub struct Feed {
    stop: Sender<()>,
    writer: JoinHandle<u64>,
}

fn is_bad(id: u64) -> bool {
    id % 997 == 996
}

impl Feed {
    pub fn start(inbox: PathBuf) -> Feed {
        let (stop, stopped) = channel();
        let writer = std::thread::spawn(move || {
            let mut written = 0;
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let (first, mut text) = (written, String::from("id,amount,note\n"));
                written += rand::random_range(1..6000);
                for id in first..written {
                    let amount = if is_bad(id) { "many" } else { "7" };
                    writeln!(text, "{id},{amount},note {:x}", rand::random::<u128>())
                        .expect("a String takes it");
                }
                let draft = inbox.join("draft");
                let dropped = fs::write(&draft, text)
                    .and_then(|()| fs::rename(&draft, inbox.join(format!("{first}.csv"))));
                dropped.expect("the inbox takes files");
            }
            written
        });
        Feed { stop, writer }
    }

    /// Returns the number of records written.
    pub fn stop(self) -> u64 {
        drop(self.stop);
        self.writer.join().expect("the writer has not panicked")
    }
}

pub async fn history(
    written: u64,
    cluster: &Cluster,
    client: &Client,
    url: &str,
) -> anyhow::Result<StreamHistory> {
    wait_for("the stream to finish", || {
        let stream = &cluster.json(0, &["stream", "list"])?[0];
        (stream["status"] == "ready" && stream["records"]["read"].as_u64()? >= written).then_some(())
    });
    let (mut failed, mut runs, mut next_run) = (Vec::new(), Vec::new(), 0);
    while let page = client.failed(STREAM, failed.len() as u64).await?
        && !page.is_empty()
    {
        for failure in page {
            let id = str::from_utf8(&failure.record)?.split(',').next().unwrap_or_default().parse()?;
            ensure!(is_bad(id), "a good record failed: {failure:?}");
            failed.push(id);
        }
    }
    while let page = client.runs(STREAM, next_run).await?
        && let Some(last) = page.last()
    {
        next_run = last.id + 1;
        runs.extend(page.iter().filter_map(|run| run.records));
    }
    Ok(StreamHistory {
        source: (0..written).collect(),
        table: query(url, "SELECT id FROM records").lines().map(str::parse).collect::<Result<_, _>>()?,
        failed,
        counts: client.streams().await?.remove(0).records.context("the stream has no counts")?,
        runs: Some(runs),
        ..StreamHistory::default()
    })
}
