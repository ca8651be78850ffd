//! Damaged files and copybooks give records or a message, whatever the batch size, and never a panic.
//!
//! `QUAYSIDE_FUZZ_SEEDS` makes the run longer.

use fastrand::Rng;

use crate::cuts::outcome;
use crate::samples::{self, ORDERS};

fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("QUAYSIDE_FUZZ_SEEDS").map_or(quick, |count| count.parse().unwrap())
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..5) {
        let at = random.usize(..bytes.len());
        let end = bytes.len().min(at + random.usize(1..20));
        match random.u8(..8) {
            0 if end - at < bytes.len() => drop(bytes.drain(at..end)),
            1 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            2 => bytes.truncate(at + 1),
            3 => bytes[at] = bytes[random.usize(..bytes.len())],
            4 => bytes[at] = [0, 0xff, 0x80, b'"', b'\n'][random.usize(..5)],
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
}

#[test]
fn damaged_files() {
    let (mut with_records, mut with_faults) = (0, 0);
    for seed in seeds(60) {
        let mut random = Rng::with_seed(seed);
        for (mut file, keys) in samples::all(&mut random) {
            damage(&mut file, &mut random);
            let whole = outcome(&file, &keys, 1 << 20);
            assert_eq!(outcome(&file, &keys, random.usize(1..400)), whole, "seed {seed}: {keys:?}");
            with_records += usize::from(whole.as_ref().is_ok_and(|read| !read.objects().is_empty()));
            with_faults += usize::from(whole.is_err() || whole.is_ok_and(|read| read.fault.is_some()));
        }
    }
    assert!(with_records > 100 && with_faults > 100, "{with_records} gave records, {with_faults} a message");
}

#[test]
fn damaged_copybooks() {
    let clauses = [
        "PIC X(3)",
        "PIC S9(38)",
        "PIC 9(30) COMP",
        "PIC SPP9 COMP-3",
        "PIC -Z,ZZ9.99CR",
        "PIC 9(0)",
        "PIC 99PP",
        "COMP-2",
        "PIC S9 SIGN LEADING SEPARATE",
        "PIC X OCCURS 0",
        "PIC 9 OCCURS 9 DEPENDING N",
        "OCCURS 60000. 20 Z PIC X",
    ];
    let mut with_records = 0;
    for seed in seeds(600) {
        let mut random = Rng::with_seed(seed);
        let mut copybook = ORDERS.to_owned();
        for _ in 0..random.usize(..3) {
            copybook += &format!("\n           05 MORE {}.", clauses[random.usize(..clauses.len())]);
        }
        let mut copybook = copybook.into_bytes();
        if random.bool() {
            damage(&mut copybook, &mut random);
        }
        let byte = |_| [0xf1, 0xf2, 0x40, 0, 0x1c, 0xd3, 0x4b, random.u8(..)][random.usize(..8)];
        let record = [samples::order("A", 1), (0..40).map(byte).collect()].concat();
        let framing = ["rdw", "counted", "lines"][seed as usize % 3];
        let file =
            if framing == "rdw" { samples::prefixed(0, &record[..random.usize(1..50)]) } else { record };
        let copybook = String::from_utf8_lossy(&copybook);
        let result = outcome(
            &file,
            &[("copybook_text", &copybook), ("framing", framing), ("bad_numbers", "null")],
            100,
        );
        with_records += usize::from(result.is_ok_and(|read| !read.objects().is_empty()));
    }
    assert!(with_records > 50, "only {with_records} gave records");
}
