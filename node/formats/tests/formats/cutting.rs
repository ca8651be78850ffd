//! Where batches end, and what a mark promises.

use fastrand::Rng;
use quayside_formats::{RECORD_BYTES_MAX, Unpacked};

use crate::{assert_mentions, cut_all, open, read, try_read};

const PLAIN: [(&str, &str); 4] =
    [("delimiter", ","), ("header", "true"), ("skip_lines", "0"), ("trim", "false")];

fn join(random: &mut Rng, pieces: &[&str], count_max: usize) -> String {
    (0..random.usize(..=count_max)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

/// Mostly malformed.
fn noise(random: &mut Rng) -> Vec<u8> {
    let pieces =
        ["a", "12", "some longer text", ",", ",", "\"", "\"\"", "\n", "\n", "\r\n", "\r", " ", "é", "\0"];
    let text = format!("\u{feff}a,b\n{}", join(random, &pieces, 300));
    match random.u8(..3) {
        0 => text.into_bytes(),
        1 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.bytes().filter(|&byte| byte != 0xc3).collect(),
    }
}

#[test]
fn reads_back_whatever_another_csv_writer_wrote() {
    let pieces =
        ["a", "b c", "0", ",", "\"", "\n", "\r\n", " ", "ü", "日本", "a rather long stretch of text"];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut row = |_| vec![join(&mut random, &pieces, 5), "x".to_owned(), join(&mut random, &pieces, 5)];
        let rows: Vec<Vec<String>> = (0..30).map(&mut row).collect();
        let style = if seed % 2 == 0 { csv::QuoteStyle::Necessary } else { csv::QuoteStyle::Always };
        let mut writer = csv::WriterBuilder::new().quote_style(style).from_writer(b"a,b,c\n".to_vec());
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let batch_bytes = random.usize(1..500).to_string();
        let result =
            read(writer.into_inner().unwrap(), &[&PLAIN[..], &[("batch_bytes", &batch_bytes)]].concat());
        assert_eq!((result.cells, result.failed), (rows, vec![]), "seed {seed}");
    }
}

#[test]
fn the_batch_size_changes_no_record_of_a_malformed_file() {
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let file = noise(&mut random);
        let batch_bytes = random.usize(1..200).to_string();
        let in_pieces = read(&file, &[&PLAIN[..], &[("batch_bytes", &batch_bytes)]].concat());
        assert_eq!(in_pieces, read(&file, &PLAIN), "seed {seed}");
    }
}

#[test]
fn resuming_at_any_mark_makes_the_same_batches() {
    let keys = [("batch_bytes", "60"), ("header", "true")];
    for seed in 0..100 {
        let file = noise(&mut Rng::with_seed(seed));
        let Ok(cutter) = open(&file, &keys, None) else { continue };
        let pieces = cut_all(cutter).unwrap();
        for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| !piece.last) {
            let resumed = cut_all(open(&file, &keys, Some(&piece.to)).unwrap()).unwrap();
            assert_eq!(resumed, pieces[index + 1..], "seed {seed}");
        }
    }
}

#[test]
fn any_bytes_give_the_header_s_width_or_a_message() {
    let pieces = [
        "a", "1", "1,5", "2.5", "1/2/2024", ",", ";", "\t", "|", "\"", "\n", "\n", "\r", " ", "é", "sep=",
        "-", "e9",
    ];
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut file = join(&mut random, &pieces, 40).into_bytes();
        if seed % 5 == 0 {
            file.splice(..0, [0xff, 0xfe]);
        }
        match try_read(&file, &[]) {
            Ok(read) => assert!(read.cells.iter().all(|row| row.len() == read.names.len()), "seed {seed}"),
            Err(message) => assert_mentions(&message, "line "),
        }
    }
}

#[test]
fn a_mark_does_not_fit_a_file_that_changed_before_it() {
    let mark = cut_all(open(b"a,b\n1,x\n", &[], None).unwrap()).unwrap().remove(0).to;
    for other in ["a,b\n1,y\n2,z\n", "a,b\n"] {
        assert_mentions(&open(other.as_bytes(), &[], Some(&mark)).err().unwrap(), "not those that were read");
    }
}

#[test]
fn the_rest_of_a_line_that_was_cut_short_fails_instead_of_becoming_a_row() {
    let mark = cut_all(open(b"a,b\n1,x", &[], None).unwrap()).unwrap().remove(0).to;
    let pieces = cut_all(open(b"a,b\n1,xy,z\n2,w\n", &[], Some(&mark)).unwrap()).unwrap();
    let unpacked = Unpacked::new(pieces[0].batch.as_ref().unwrap()).unwrap();
    let records = unpacked.records().unwrap();
    assert_eq!(records.tables[0].column(1).collect::<Vec<_>>(), ["w"]);
    assert_eq!((records.failed[0].line, &records.failed[0].record[..]), (2, &b"y,z"[..]));
}

#[test]
fn a_batch_holds_at_most_16384_records() {
    let file = format!("a\n{}", "x\n".repeat(20_000));
    let pieces = cut_all(open(file.as_bytes(), &[], None).unwrap()).unwrap();
    let batches = pieces.iter().flat_map(|piece| &piece.batch);
    let sizes: Vec<_> = batches.map(|batch| (batch.ordinal, batch.first_line, batch.records)).collect();
    assert_eq!(sizes, [(0, 2, 16_384), (1, 16_386, 3_616)]);
}

#[test]
fn a_record_is_taken_up_to_the_limit_and_refused_past_it() {
    let file = |bytes| format!("a,b\n1,x\n2,{}\n3,y\n", "z".repeat(bytes));
    let pieces = cut_all(open(file(RECORD_BYTES_MAX - 3).as_bytes(), &[], None).unwrap()).unwrap();
    assert_eq!(pieces.iter().flat_map(|piece| &piece.batch).map(|batch| batch.records).sum::<u64>(), 3);
    let message = try_read(file(RECORD_BYTES_MAX), &[]).unwrap_err();
    assert_mentions(&message, "line 3: the record is longer than 16 MiB");
}

#[test]
fn too_many_columns_are_refused_and_trailing_delimiters_are_no_columns() {
    assert_mentions(&try_read("a,".repeat(10_001), &[]).unwrap_err(), "the limit is 10000");
    assert_eq!(read(format!("a,b{}\n", ",".repeat(200_000)), &[]).names, ["a", "b"]);
}

#[test]
fn a_damaged_batch_is_an_error() {
    let batch = cut_all(open(b"a,b\n1,x\n", &[], None).unwrap()).unwrap().remove(0).batch.unwrap();
    let (mut truncated, mut miscounted) = (batch.clone(), batch);
    truncated.data.truncate(6);
    miscounted.records += 1;
    assert!(Unpacked::new(&truncated).is_err());
    assert!(Unpacked::new(&miscounted).unwrap().records().is_err());
}
