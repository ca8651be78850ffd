//! In every format, where a file is cut changes nothing.

use fastrand::Rng;

use crate::{Keys, Read, cut_all, cut_until_fault, open, read, read_until_fault, samples};

/// A batch has the columns of its own records only, so the printed records stand for the cells.
pub fn outcome(file: &[u8], keys: Keys, batch_bytes: usize) -> Result<Read, String> {
    let batch_bytes = batch_bytes.to_string();
    let read = read_until_fault(file, &[keys, &[("batch_bytes", &batch_bytes)]].concat())?;
    Ok(Read { cells: Vec::new(), ..read })
}

#[test]
fn the_batch_size_changes_no_record() {
    for seed in 0..15 {
        let mut random = Rng::with_seed(seed);
        for (file, keys) in samples::all(&mut random) {
            let whole = outcome(&file, &keys, 1 << 20).unwrap();
            assert!(!whole.json.is_empty() && whole.fault.is_none(), "seed {seed}: {keys:?} gives {whole:?}");
            assert_eq!(outcome(&file, &keys, random.usize(1..200)).unwrap(), whole, "seed {seed}: {keys:?}");
        }
    }
}

#[test]
fn resuming_at_any_mark_makes_the_same_batches() {
    for seed in 0..3 {
        for (file, keys) in samples::all(&mut Rng::with_seed(seed)) {
            let keys = [&keys[..], &[("batch_bytes", "50")]].concat();
            let pieces = cut_all(open(&file, &keys, None).unwrap()).unwrap();
            assert!(pieces.len() > 2, "{keys:?}");
            for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| !piece.last) {
                let resumed = cut_all(open(&file, &keys, Some(&piece.to)).unwrap()).unwrap();
                assert_eq!(resumed, pieces[index + 1..], "seed {seed}: {keys:?}");
            }
        }
    }
}

/// The cutter first looks 16 KiB beyond a batch, so this puts the edge of what it sees at each byte of a record.
#[test]
fn the_end_of_what_was_read_may_fall_anywhere() {
    let cases = [
        ("[", r#"{"a":-1.5e3,"b":"\ud83d\ude00é","c":true},1234"#, "]", ("format", "json")),
        (
            "<x>",
            "<![CDATA[<]]><!--é--><?p?><r a='é'>\r\n<b>é&amp;</b></r><r><b>2</b></r>",
            "</x>",
            ("format", "xml"),
        ),
    ];
    for (start, records, end, format) in cases {
        let expected = read(format!("{start}{records}{end}"), &[format]).json;
        assert_eq!(expected.len(), 2);
        for shift in 0..records.len() + 10 {
            let file = format!("{start}{}{records}{end}", " ".repeat((16 << 10) - shift));
            for batch_bytes in [1, 40] {
                assert_eq!(
                    outcome(file.as_bytes(), &[format], batch_bytes).unwrap().json,
                    expected,
                    "{shift}"
                );
            }
        }
    }
}

#[test]
fn a_file_that_was_cut_short_goes_on_once_it_is_whole() {
    for (file, keys) in samples::all(&mut Rng::with_seed(1))
        .into_iter()
        .enumerate()
        .filter_map(|(index, sample)| [2, 4, 8, 9, 11, 13].contains(&index).then_some(sample))
    {
        let (begun, fault) = cut_until_fault(open(&file[..file.len() - 4], &keys, None).unwrap());
        assert!(fault.unwrap().contains("cut short"), "{keys:?}");
        let rest = cut_all(open(&file, &keys, Some(&begun.last().unwrap().to)).unwrap()).unwrap();
        let count = |pieces: &[quayside_formats::Piece]| {
            pieces.iter().flat_map(|piece| &piece.batch).map(|batch| batch.records).sum::<u64>()
        };
        assert_eq!(count(&begun) + count(&rest), count(&cut_all(open(&file, &keys, None).unwrap()).unwrap()));
    }
}
