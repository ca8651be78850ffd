//! What each [`Engine`] must do, as a test that plays random writes and scans against a model.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use crate::{Engine, Family, Key, Op, Row, Scan, Store};

const STEPS: u32 = 300;
/// Keeps these keys apart from the store's own.
const PREFIX: u8 = 0x80;

type Model = BTreeMap<(Family, Key), Bytes>;

/// Panics where the engine differs from the model.
///
/// `open` gives an empty store the first time. Later it is called after the store was dropped, and opens the same
/// one again. It may first lose what a power cut would.
pub fn check<E: Engine>(seed: u64, mut open: impl FnMut() -> Store<E>) {
    let rng = &mut Rng::seed_from_u64(seed);
    let mut store = open();
    // The state after the last synced write, and after each write since.
    let mut states = vec![Model::new()];
    let mut receipt = 0;
    for step in 0..STEPS {
        let mut model = states.last().expect("there is a synced state").clone();
        match rng.random_range(0..40) {
            0 => {
                drop(store);
                store = open();
                let found = contents(&store);
                let kept = states.iter().position(|state| *state == found);
                let kept = kept
                    .unwrap_or_else(|| panic!("seed {seed}, step {step}: it kept no prefix of the writes"));
                states.truncate(kept + 1);
            }
            1..20 => {
                let (ops, sync): (Vec<_>, _) =
                    ((0..rng.random_range(1..8)).flat_map(|_| ops(rng)).collect(), rng.random());
                ops.iter().for_each(|op| apply(op, &mut model));
                store.commit(ops, sync).expect("a write succeeds");
                if sync {
                    states.clear();
                    let before =
                        std::mem::replace(&mut receipt, store.engine().read_receipt().expect("it reads"));
                    assert!(receipt > before, "seed {seed}, step {step}: the receipt did not rise");
                }
                states.push(model);
            }
            _ => {
                // Callers may pass a range that ends before it starts.
                let bytes_max = [0, 1, 200, 2000, usize::MAX][rng.random_range(0..5)];
                let scan = Scan { family: family(rng), keys: key(rng)..key(rng), bytes_max };
                assert_eq!(
                    store.scan(&scan),
                    Ok(expected(&scan, &model)),
                    "seed {seed}, step {step}: {scan:?}"
                );
            }
        }
        assert_eq!(store.engine().read_receipt(), Ok(receipt), "seed {seed}, step {step}");
    }
}

fn family(rng: &mut Rng) -> Family {
    if rng.random() { Family::Log } else { Family::State }
}

/// Few enough to collide, and some are prefixes of others.
fn key(rng: &mut Rng) -> Key {
    let rest = (0..rng.random_range(0..4)).map(|_| [0, 1, 0x7f, 0xff][rng.random_range(0..4)]);
    [PREFIX].into_iter().chain(rest).collect()
}

fn ops(rng: &mut Rng) -> Vec<Op> {
    let (family, a, b) = (family(rng), key(rng), key(rng));
    match rng.random_range(0..12) {
        0 => vec![Op::DeleteRange(family, a.clone().min(b.clone())..a.max(b))],
        1 | 2 => vec![Op::Delete(family, a)],
        _ => {
            let value = vec![rng.random::<u8>(); [0, 1, 30, 5000][rng.random_range(0..4)]];
            let clearing = (family == Family::Log).then(|| Op::Delete(family, a.clone()));
            clearing.into_iter().chain([Op::Put(family, a, value.into())]).collect()
        }
    }
}

fn apply(op: &Op, model: &mut Model) {
    match op.clone() {
        Op::Put(family, key, value) => drop(model.insert((family, key), value)),
        Op::Delete(family, key) => drop(model.remove(&(family, key))),
        Op::DeleteRange(family, keys) => model.retain(|(its, key), _| *its != family || !keys.contains(key)),
    }
}

fn expected(scan: &Scan, model: &Model) -> Vec<Row> {
    let rows = model.iter().filter(|((family, key), _)| *family == scan.family && scan.keys.contains(key));
    scan.collect(rows.map(|((_, key), value)| Ok((key.clone(), value.clone()))))
        .expect("a model has no errors")
}

fn contents<E: Engine>(store: &Store<E>) -> Model {
    let keys: Range<Key> = Key::from_iter([PREFIX])..Key::from_iter([PREFIX + 1]);
    let rows = |family| {
        let rows = store.scan(&Scan::all(family, keys.clone())).expect("a scan succeeds");
        rows.into_iter().map(move |(key, value)| ((family, key), value))
    };
    [Family::Log, Family::State].into_iter().flat_map(rows).collect()
}
