use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use quayside_storage::keys::GroupKeys;
use quayside_storage::{Error, Family, Op, contract};

const KEYS: GroupKeys = GroupKeys { group: 1, generation: 0 };
const ENTRIES: u64 = 60;

#[test]
fn keeps_the_contract_of_an_engine() {
    for seed in 0..4 {
        let folder = tempfile::tempdir().unwrap();
        contract::check(seed, || quayside_rocks::open_with_turns(folder.path(), 4000 << (2 * seed)).unwrap());
    }
}

fn value(index: u64) -> Bytes {
    vec![index as u8; 2000].into()
}

/// Half of the entries end up in table files, and half in the write-ahead log.
fn fill(folder: &Path) {
    for indexes in [0..ENTRIES / 3, ENTRIES / 3..ENTRIES / 2, ENTRIES / 2..ENTRIES] {
        let store = quayside_rocks::open(folder).unwrap();
        for index in indexes {
            store.commit(vec![Op::Put(Family::Log, KEYS.entry(index), value(index))], true).unwrap();
        }
    }
}

fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder.join("rocksdb")).unwrap().map(|entry| entry.unwrap().path());
    paths.chain([folder.join("receipt")]).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn damage_to_any_file_is_noticed_or_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fill(folder.path());
    let (whole, mut noticed) = (files(folder.path()), 0);
    for (path, bytes) in whole.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let places = [0, bytes.len() / 3, bytes.len() - 1];
        let flipped = places.map(|at| Some([&bytes[..at], &[bytes[at] ^ 4], &bytes[at + 1..]].concat()));
        // Each record of the manifest names files, and its end may be cut off unnoticed.
        let is_manifest = path.to_string_lossy().contains("MANIFEST");
        let cuts = places.into_iter().chain((0..bytes.len()).step_by(11).filter(|_| is_manifest));
        let truncated = cuts.map(|at| Some(bytes[..at].to_vec()));
        for (case, damaged) in flipped.into_iter().chain(truncated).chain([None]).enumerate() {
            fs::remove_dir_all(folder.path().join("rocksdb")).unwrap();
            fs::create_dir(folder.path().join("rocksdb")).unwrap();
            whole.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            let scan = KEYS.scan_entries(0..u64::MAX, usize::MAX);
            match quayside_rocks::open(folder.path()).and_then(|store| store.scan(&scan)) {
                Ok(rows) => {
                    let values = rows.into_iter().map(|(_, value)| value);
                    assert!(values.eq((0..ENTRIES).map(value)), "{} in case {case}", path.display());
                }
                Err(Error::Damaged(_)) => noticed += 1,
                Err(other) => panic!("{} in case {case} is not reported as damage: {other}", path.display()),
            }
        }
    }
    assert!(noticed >= 14, "only {noticed} cases did any harm");
}
