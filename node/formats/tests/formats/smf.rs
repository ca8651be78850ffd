//! SMF dumps that are made up. For types 14, 30, 70 and 80 they show only that the layouts do what they say.

use serde_json::{Value, json};

use crate::samples::{blocked, ebcdic, pool_record, prefixed, smf_record, unblocked};
use crate::{Keys, assert_mentions, read, read_until_fault, try_read, try_settings};

const NOON: u32 = 12 * 360_000;

fn dump(records: &[Vec<u8>], keys: Keys) -> Vec<Value> {
    let result = read(unblocked(records), keys);
    assert_eq!(result.failures(), [""; 0]);
    result.objects()
}

/// Puts each piece at its offset, counted with the RDW.
fn placed(number: u8, subtype: Option<u16>, bytes: usize, pieces: &[(usize, &[u8])]) -> Vec<u8> {
    let mut record = smf_record(number, subtype, NOON, &[]);
    record.resize(bytes - 4, 0);
    pieces.iter().for_each(|(offset, piece)| record[offset - 4..][..piece.len()].copy_from_slice(piece));
    record
}

#[test]
fn a_record_has_its_header_and_sections_or_else_its_bytes() {
    let records = [pool_record(NOON + 81, &[3, 4]), smf_record(200, None, 0, &[0xab])];
    let found = dump(&records, &[("zone", "Europe/London")]);
    let header = ["type", "subtype", "system", "time", "time_utc"].map(|key| &found[0][key]);
    assert_eq!(json!(header), json!([115, 215, "SYSA", "2026-05-21 12:00:00.81", "2026-05-21 11:00:00.81Z"]));
    let second = &found[0]["sections"]["qpst"][1];
    assert_eq!(
        json!([second["position"], second["qpstpool"], second["qpstnbuf"], second["qpstcbsl"]]),
        json!([2, 4, 1000, null])
    );
    assert_eq!(found[1]["sections"]["raw"][0]["bytes"], "001300001EC8000000000126141FE2E8E2C1AB");
    assert_eq!(dump(&records, &[])[0]["time_utc"], Value::Null);
    assert_eq!(read(blocked(&records, 20), &[("zone", "Europe/London")]).objects(), found);
}

#[test]
fn an_extended_header_gives_the_type_and_the_zone() {
    let zone = (-5 * 3600 * 4_096_000_000_i64).to_be_bytes();
    let found =
        dump(&[placed(126, Some(1), 56, &[(4, &[0x7e]), (44, &zone), (52, &1153_u16.to_be_bytes())])], &[]);
    assert_eq!(json!([found[0]["type"], found[0]["time_utc"]]), json!([1153, "2026-05-21 17:00:00Z"]));
}

#[test]
fn the_layouts_find_sections_by_triplets_counts_and_own_lengths() {
    let date = [0x01, 0x26, 0x14, 0x1f];
    let found = dump(
        &[
            placed(
                30,
                Some(4),
                104,
                &[
                    (32, &[0, 0, 0, 40, 0, 64, 0, 1]),
                    (40, &ebcdic("PAYROLL")),
                    (96, &NOON.to_be_bytes()),
                    (100, &date),
                ],
            ),
            placed(
                70,
                Some(1),
                46 + 8,
                &[(28, &[0, 0, 0, 36, 0, 18, 0, 1]), (46, &[0x01, 0x23, 0x00, 0x0f])],
            ),
            placed(15, None, 320, &[(44, &[28, 2, 24]), (68, &ebcdic("SYS1")), (298, &ebcdic("VOL002"))]),
            placed(80, None, 104, &[(38, &[0, 92, 0, 2]), (96, &[1, 1, 0xc1, 17, 3]), (101, &ebcdic("JES"))]),
        ],
        &[],
    );
    let cell = |record: usize, section: &str, row: usize, field: &str| {
        found[record]["sections"][section][row][field].clone()
    };
    let job = ["smf30jbn", "smf30sit", "smf30std"].map(|field| cell(0, "smf30_identification", 0, field));
    assert_eq!(json!(job), json!(["PAYROLL", "12:00:00", "2026-05-21"]));
    assert_eq!(cell(1, "smf70_product", 0, "smf70ist"), 123_000);
    assert_eq!([cell(2, "smf14", 0, "jfcbdsnm"), cell(2, "smf14_volume", 1, "volume")], ["SYS1", "VOL002"]);
    assert_eq!(
        json!([cell(3, "smf80_entry", 1, "kind"), cell(3, "smf80_entry", 1, "text")]),
        json!([17, "JES"])
    );
}

#[test]
fn a_user_s_layout_adds_a_record_type() {
    let layout = "[[section]]\nname = 'site'\nrecords = ['200']\noffset = { plus = 18 }\n\
                  fields = [[0, 2, 'signed', 'delta'], [2, 8, 'stck', 'at']]";
    let record =
        smf_record(200, None, 0, &[&[0xff, 0xfe][..], &0xCFE5_0F66_12B7_790A_u64.to_be_bytes()].concat());
    let sections = &dump(&[record], &[("layout_text", layout)])[0]["sections"];
    assert_eq!(
        *sections,
        json!({"site": [{"position": 1, "delta": -2, "at": "2015-11-24 03:10:04.929911"}]})
    );
    for (good, bad, message) in
        [("8, 'stck'", "4, 'stck'", "cannot have 4 bytes"), ("offset", "ofset", "line 4")]
    {
        assert_mentions(
            &try_settings(&[("format", "smf"), ("layout_text", &layout.replace(good, bad))]).unwrap_err(),
            message,
        );
    }
}

#[test]
fn types_are_selected_and_the_rest_is_counted() {
    let records = [
        smf_record(200, Some(1), 0, &[]),
        smf_record(200, Some(2), 0, &[]),
        smf_record(2, None, 0, &[]),
        pool_record(0, &[]),
    ];
    let result = read(unblocked(&records), &[("types", "200.2, 115")]);
    assert_eq!(
        (result.objects().iter().map(|it| it["subtype"].clone()).collect(), result.filtered),
        (vec![json!(2), json!(215)], 2)
    );
}

#[test]
fn two_events_with_the_same_bytes_have_two_keys_in_each_dump() {
    let (twin, earlier) = (pool_record(5, &[1]), pool_record(4, &[1]));
    let keys = |records: &[Vec<u8>]| {
        dump(records, &[("batch_bytes", "1")]).iter().map(|it| it["record_key"].clone()).collect::<Vec<_>>()
    };
    let first = keys(&[earlier, twin.clone(), twin.clone()]);
    assert_ne!(first[1], first[2]);
    assert_eq!(keys(&[twin.clone(), twin]), first[1..]);
}

#[test]
fn a_false_triplet_fails_its_record_and_a_false_length_stops_the_file() {
    let records: Vec<Vec<u8>> = (0..3).map(|time| pool_record(time, &[1])).collect();
    let mut file = unblocked(&records);
    file[60 + 43] = 9;
    let result = read(&file, &[]);
    assert_eq!(
        result.failures(),
        ["2: section qpst: 16 bytes at offset 60 are no section of a record of 60 bytes"]
    );
    assert_eq!((result.json.len(), &result.failed[0].record[..]), (2, &file[60..120]));

    file[61] -= 8;
    let result = read_until_fault(&file, &[]).unwrap();
    assert_eq!((result.json.len(), result.failed.len()), (1, 0));
    assert_mentions(&result.fault.unwrap(), "record 3: X'00000001' stands where a record's length belongs");
    let orphan = [prefixed(0, &records[0]), prefixed(2, &records[1])].concat();
    assert_mentions(&try_read(orphan, &[]).unwrap_err(), "lacks its first segment");
}

#[test]
fn a_dump_without_its_rdws_is_named_as_that() {
    let file = [smf_record(2, None, NOON, &[]), pool_record(NOON, &[1])].concat();
    assert_mentions(
        &try_read(file, &[("file", "dump.bin")]).unwrap_err(),
        "its RDWs were stripped in transfer",
    );
}
