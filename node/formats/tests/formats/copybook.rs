//! COBOL copybooks.

use crate::samples::{ORDERS, blocked, ebcdic, order, prefixed, unblocked};
use crate::{Keys, assert_mentions, read, try_read, try_settings};

/// The cell of a record of one field, or why it fails.
fn value(clauses: &str, bytes: &[u8], keys: Keys) -> String {
    let copybook = format!("01 R. 05 F {clauses}.");
    let result = read(
        bytes,
        &[&[("copybook_text", copybook.as_str()), ("framing", "fixed"), ("encoding", "cp037")], keys]
            .concat(),
    );
    result.cells.concat().concat() + &result.failures().concat()
}

#[test]
fn numbers_keep_every_digit() {
    let packed_31 = [&[0x99; 15][..], &[0x9d]].concat();
    let cases: [(&str, &[u8], &str); 13] = [
        ("PIC S9(29)V99 COMP-3", &packed_31, "-99999999999999999999999999999.99"),
        ("PIC 9(31)", &[0xf1; 31], "1111111111111111111111111111111"),
        ("PIC S9V99", &[0x40, 0xf0, 0xd5], "-0.05"),
        ("PIC S99 SIGN LEADING", &[0xd1, 0xf2], "-12"),
        ("PIC S99 SIGN TRAILING SEPARATE", &[0xf1, 0xf2, 0x60], "-12"),
        ("PIC 9(18) COMP-5", &[0xff; 8], "18446744073709551615"),
        ("PIC S9(3)V9 BINARY", &[0xff, 0x85], "-12.3"),
        ("PIC 9PP COMP-3", &[0x3f], "300"),
        ("PIC $Z,ZZ9.9CR", &[0x5b, 0xf1, 0x6b, 0xf2, 0xf3, 0xf4, 0x4b, 0xf5, 0xc3, 0xd9], "-1234.5"),
        ("PIC Z9,99", &[0x40, 0xf1, 0x6b, 0xf5, 0xf0], "1.50"),
        ("PIC 999 COMP-3", &[0x40, 0x40], ""),
        ("COMP-1", &[0xc2, 0x76, 0xa0, 0x00], "-118.625"),
        ("COMP-2", &[0x40, 0x19, 0x99, 0x99, 0x99, 0x99, 0x99, 0x9a], "0.1"),
    ];
    cases
        .into_iter()
        .for_each(|(clauses, bytes, expected)| assert_eq!(value(clauses, bytes, &[]), expected, "{clauses}"));
    assert_eq!(value("COMP-1", &0.1_f32.to_be_bytes(), &[("float", "ieee")]), "0.1");
    assert_eq!(value("PIC S999", b"12R", &[("encoding", "ascii")]), "-129");
    for (clauses, bytes) in
        [("PIC 999 COMP-3", [0x1a, 0x2c]), ("PIC 99", [0xf1, 0xd2]), ("PIC 99", [0xf1, 0x40])]
    {
        assert_mentions(&value(clauses, &bytes, &[]), "which is no number of its picture");
    }
}

#[test]
fn each_code_page_has_its_own_characters() {
    let pages = [
        ("037", "¢Ý¤"),
        ("273", "ÄÝ¤"),
        ("500", "[Ý¤"),
        ("1047", "¢[¤"),
        ("1140", "¢Ý€"),
        ("1141", "ÄÝ€"),
        ("1148", "[Ý€"),
    ];
    for (page, expected) in pages {
        assert_eq!(
            value("PIC X(4)", &[0x4a, 0xad, 0x9f, 0], &[("encoding", &format!("IBM-{page}"))]),
            expected
        );
    }
}

#[test]
fn each_framing_is_guessed() {
    let orders = [order("A", 2), order("B", 0), order("A", 1), order("A", 3)];
    let expected = read(unblocked(&orders), &[("copybook_text", ORDERS), ("framing", "rdw")]).json;
    assert_mentions(&expected[2], r#""AMOUNT":-123.45,"#);
    assert_mentions(&expected[2], r#""LEFT_N":-41,"RIGHT_N":-2,"N":1,"ITEM":[{"SKU":"AB","RATE":1.5}]}"#);
    let exclusive =
        orders.iter().flat_map(|order| [&[0, order.len() as u8, 0, 0], &order[..]].concat()).collect();
    let padded = orders.iter().flat_map(|order| order.iter().copied().chain([0; 27]).take(27)).collect();
    for file in [unblocked(&orders), blocked(&orders, 30), exclusive, padded, orders.concat()] {
        assert_eq!(read(file, &[("copybook_text", ORDERS)]).json, expected);
    }
    let lines = read("ab12\r\nc\r\n", &[("copybook_text", "01 R. 05 A PIC XX. 05 N PIC 99.")]);
    assert_eq!(lines.json, [r#"{"A":"ab","N":12}"#, r#"{"A":"c","N":null}"#]);
}

#[test]
fn a_field_chooses_among_redefinitions_and_records() {
    let file = unblocked(&["A", "B", "C", "D"].map(|kind| order(kind, 0)));
    let result = read(
        file,
        &[
            ("copybook_text", ORDERS),
            ("select", "kind"),
            ("when.A", "BODY"),
            ("when.B", "PAIR"),
            ("when.C", ""),
        ],
    );
    assert_eq!(result.json[1], r#"{"KIND":"B","AMOUNT":-123.45,"LEFT_N":-41,"RIGHT_N":-2,"N":0,"ITEM":[]}"#);
    assert_eq!((result.json.len(), result.filtered), (2, 1));
    assert_eq!(result.failures(), [r#"4: kind is "D", for which there is no setting `when.VALUE`"#]);

    let two = "01 HEAD. 05 T PIC 99. 05 DAY PIC 9(8). 01 LINE-REC. 05 T PIC 99. 05 X PIC X.";
    assert_mentions(
        &try_settings(&[("copybook_text", two)]).unwrap_err(),
        "it has the records HEAD, LINE-REC",
    );
    let keys = [
        ("copybook_text", two),
        ("select", "T"),
        ("when.01", "HEAD"),
        ("when.*", "LINE-REC"),
        ("type.day", "date"),
    ];
    assert_eq!(
        read(ebcdic("012024013107Z"), &keys).json,
        [r#"{"T":1,"DAY":"2024-01-31"}"#, r#"{"T":7,"X":"Z"}"#]
    );
}

#[test]
fn a_field_after_a_list_moves_unless_lists_are_full() {
    let copybook =
        ("copybook_text", "01 R. 05 N PIC 9. 05 L PIC X OCCURS 1 TO 2 DEPENDING ON N. 05 Z PIC X.");
    assert_eq!(read(ebcdic("1AB "), &[copybook]).json, [r#"{"N":1,"L":["A"],"Z":"B"}"#]);
    assert_eq!(read(ebcdic("1A B"), &[copybook, ("occurs", "full")]).json, [r#"{"N":1,"L":["A"],"Z":"B"}"#]);
    assert_eq!(
        read(ebcdic("3AAB"), &[copybook, ("framing", "fixed")]).failures(),
        ["1: the count of L is not from 0 to 2"]
    );
}

#[test]
fn a_copybook_is_read_as_it_comes_from_a_library() {
    let lines = [
        "000100* A comment. 05 NO PIC X.",
        "CHG001 01  r.",
        "000300     05  A.  10 ID pic x value '. '.",
        "000400         88  IS-DOT VALUES ARE '.', 'a'.",
        "000500     05  B USAGE IS COMP-3. *> a remark",
        "000600         10  ID PICTURE IS 9.",
        "000700     05  PIC X.",
    ];
    let copybook: String = lines.map(|line| format!("{line:72}MEMBER01\r\n")).concat();
    assert_eq!(read([0xc1, 0x7f, 0], &[("copybook_text", &copybook)]).json, [r#"{"A_ID":"A","B_ID":7}"#]);
}

#[test]
fn a_wrong_copybook_or_length_is_named() {
    for (copybook, message) in [
        ("01 R.\n05 A PIC X\n05 B PIC X.", "line 2: \"05\" is not understood here; is a period missing"),
        ("01 R.\n05 A PIC 9(39).", "line 2: the picture 9(39) has more than 38 digits"),
        ("01 R.\n05 A PIC X OCCURS 2 DEPENDING ON N.", "line 2: it depends on N"),
        ("01 R.\n05 A OCCURS 9999.\n10 B PIC X OCCURS 9999.", "line 2: the item is larger than 1 MiB"),
        ("01 R.\n05 A PIC 9 COMP SYNC.", "SYNCHRONIZED is not supported"),
    ] {
        assert_mentions(&try_settings(&[("copybook_text", copybook)]).unwrap_err(), message);
    }
    let views = format!("01 R. 05 A PIC X. {}", "05 B REDEFINES A PIC X. ".repeat(64));
    assert_mentions(&try_settings(&[("copybook_text", &views)]).unwrap_err(), "more than 64 times");
    let pair = ("copybook_text", "01 R. 05 A PIC XX.");
    assert_mentions(
        &try_read(ebcdic("ABC"), &[pair]).unwrap_err(),
        "its 3 bytes are no whole number of records of 2",
    );
    let file = [prefixed(0, &ebcdic("A")), prefixed(0, &ebcdic("ABC"))].concat();
    let failures = read(&file, &[pair, ("framing", "rdw")]).failures();
    assert_eq!(
        failures,
        ["1: it has 1 bytes, which end before A does", "2: it has 3 bytes, but the copybook has only 2"]
    );
    assert_mentions(
        &try_read(&file[..10], &[pair, ("framing", "rdw")]).unwrap_err(),
        "record 2: the file ends inside this record",
    );
}
