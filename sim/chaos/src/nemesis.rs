//! Brings on one fault after another, and undoes each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use quayside_test_cluster::{Cluster, Signal, wait_for};
use quayside_test_postgres::Postgres;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::NODES;
use crate::links::Links;
use crate::small_disk::{RESERVE_MIB, SmallDisk};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillAll,
    Freeze,
    Isolate,
    CutOneWay,
    StopDatabase,
    TruncateFile,
    FlipBit,
    WipeDisk,
    NearlyFullDisk,
    FullDisk,
}

pub struct Nemesis<'a> {
    rng: Xoshiro256PlusPlus,
    victim: usize,
    cluster: &'a mut Cluster,
    postgres: &'a Postgres,
    links: &'a Links,
    disk: Option<&'a SmallDisk>,
    /// Dealt like cards, so that even a short run has each kind.
    deck: Vec<Fault>,
    decks_dealt: u32,
    counts: BTreeMap<Fault, u32>,
}

impl<'a> Nemesis<'a> {
    pub fn new(
        seed: u64,
        victim: usize,
        cluster: &'a mut Cluster,
        postgres: &'a Postgres,
        links: &'a Links,
        disk: Option<&'a SmallDisk>,
    ) -> Nemesis<'a> {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Nemesis {
            rng,
            victim,
            cluster,
            postgres,
            links,
            disk,
            deck: Vec::new(),
            decks_dealt: 0,
            counts: BTreeMap::new(),
        }
    }

    pub fn has_tried_all(&self) -> bool {
        self.decks_dealt > u32::from(!self.deck.is_empty())
    }

    pub fn summary(&self) -> String {
        let log = fs::read_to_string(self.cluster.log(self.victim)).unwrap_or_default();
        format!("{:?}; damage noticed {} times", self.counts, log.matches("other nodes rebuild it\n").count())
    }

    fn deal(&mut self) -> Fault {
        use Fault::*;
        if self.deck.is_empty() {
            self.deck = vec![
                Kill,
                Kill,
                KillAll,
                Freeze,
                Isolate,
                CutOneWay,
                StopDatabase,
                TruncateFile,
                FlipBit,
                WipeDisk,
            ];
            self.deck.extend(self.disk.iter().flat_map(|_| [NearlyFullDisk, FullDisk]));
            self.deck.shuffle(&mut self.rng);
            self.decks_dealt += 1;
        }
        self.deck.pop().expect("it was just filled")
    }

    pub fn strike(&mut self, started: Instant) -> anyhow::Result<()> {
        sleep(Duration::from_millis(self.rng.random_range(200..3000)));
        self.revive()?;
        let (fault, lasting) = (self.deal(), Duration::from_millis(self.rng.random_range(100..6000)));
        let is_of_the_disk = fault >= Fault::TruncateFile;
        let node = if is_of_the_disk { self.victim } else { self.rng.random_range(0..NODES) };
        println!("{:>4} s  {fault:?}, n{}, {lasting:.1?}", started.elapsed().as_secs(), node + 1);
        *self.counts.entry(fault).or_default() += 1;
        let others = (0..NODES).filter(|&other| other != node);
        match fault {
            Fault::Kill => self.restart_after(&[node], lasting),
            Fault::KillAll => self.restart_after(&Vec::from_iter(0..NODES), lasting / 4),
            Fault::Freeze => {
                self.cluster.nodes[node].process.signal(Signal::STOP);
                sleep(lasting);
                self.cluster.nodes[node].process.signal(Signal::CONT);
            }
            Fault::Isolate | Fault::CutOneWay => {
                let mut cuts: Vec<_> = others.flat_map(|other| [(node, other), (other, node)]).collect();
                if fault == Fault::CutOneWay {
                    cuts.shuffle(&mut self.rng);
                    cuts.truncate(self.rng.random_range(1..4));
                }
                self.links.cut(cuts);
                sleep(lasting);
                self.links.cut([]);
            }
            Fault::StopDatabase => {
                self.postgres.stop();
                sleep(lasting);
                self.postgres.restart();
            }
            Fault::TruncateFile | Fault::FlipBit | Fault::WipeDisk => {
                self.wait_until_whole()?;
                self.cluster.kill(node);
                self.damage(fault)?;
                self.cluster.restart(node);
            }
            Fault::NearlyFullDisk | Fault::FullDisk => {
                let disk = self.disk.context("these are dealt only with a disk")?;
                disk.fill(if fault == Fault::FullDisk { 0 } else { RESERVE_MIB / 2 })?;
                sleep(lasting);
                disk.free()?;
            }
        }
        Ok(())
    }

    fn restart_after(&mut self, nodes: &[usize], pause: Duration) {
        nodes.iter().for_each(|&node| self.cluster.nodes[node].process.signal(Signal::KILL));
        sleep(pause);
        nodes.iter().for_each(|&node| self.cluster.restart(node));
    }

    fn damage(&mut self, fault: Fault) -> anyhow::Result<()> {
        let data = self.cluster.data(self.victim);
        // As an operator would, or the small disk would fill with them.
        for entry in fs::read_dir(&data)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("damaged-") || (fault == Fault::WipeDisk && name == "store") {
                fs::remove_dir_all(entry.path())?;
            }
        }
        if fault == Fault::WipeDisk {
            return Ok(());
        }
        let mut files = vec![data.join("store/receipt")];
        files.extend(fs::read_dir(data.join("store/rocksdb"))?.filter_map(|entry| Some(entry.ok()?.path())));
        files.retain(|path| path.metadata().is_ok_and(|file| file.len() > 0));
        files.sort();
        // By the root of the size: mostly the files that hold data, and now and then the small ones.
        let path = files
            .choose_weighted(&mut self.rng, |path| path.metadata().map_or(0, |file| file.len().isqrt()))?;
        let file = File::options().read(true).write(true).open(path)?;
        let offset = self.rng.random_range(0..file.metadata()?.len());
        println!("        {} at byte {offset}", path.strip_prefix(&data)?.display());
        if fault == Fault::TruncateFile {
            return Ok(file.set_len(offset)?);
        }
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset)?;
        Ok(file.write_all_at(&[byte[0] ^ (1 << self.rng.random_range(0..8))], offset)?)
    }

    /// The victim may stop when it finds damage or a full disk. No other node has a reason to.
    fn revive(&mut self) -> anyhow::Result<()> {
        for node in 0..NODES {
            if self.cluster.nodes[node].process.has_ended() {
                ensure!(node == self.victim, "n{} has stopped by itself", node + 1);
                self.cluster.restart(node);
            }
        }
        Ok(())
    }

    /// Waits until each group has its three voters, on the nodes' present stores.
    pub fn wait_until_whole(&mut self) -> anyhow::Result<()> {
        wait_for("the cluster to heal", || {
            if let Err(error) = self.revive() {
                return Some(Err(error));
            }
            let [nodes, queues] =
                ["node", "queue"].map(|kind| self.cluster.json(self.victim, &[kind, "list"]));
            let votes = |role: &str| role == "voter" || role == "leader";
            let catalog_is_whole = nodes?
                .as_array()?
                .iter()
                .all(|it| it["status"] == "up" && it["role"].as_str().is_some_and(votes));
            let queues_are_whole = queues?.as_array()?.iter().all(|queue| {
                let voters = queue["voters"].as_array().into_iter().flatten();
                queue["leader"] != ""
                    && voters.clone().count() == NODES
                    && voters.clone().all(|voter| voter != "(replaced)")
            });
            (catalog_is_whole && queues_are_whole).then_some(Ok(()))
        })
    }
}
