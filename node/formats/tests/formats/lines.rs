//! Fixed width, regular expressions and syslog.

use quayside_formats::Unpacked;

use crate::{assert_mentions, cut_all, open, read, try_settings};

#[test]
fn fixed_fields_count_characters_in_any_encoding() {
    let expected = [r#"{"name":"Zoë","n":-42,"zip":"00501"}"#, r#"{"name":"Al","n":7,"zip":null}"#];
    let text = "title\nZoë |-04200501\r\nAl  |0007\nBob |000100502 surplus\n";
    let layout = "Name;Start;End\nname;1;4\nfiller;5;5\nn;6;9\nzip;10;14\n";
    let latin: Vec<u8> = text.chars().map(|character| character as u8).collect();
    let by_widths = [("widths", "4,1,4,5"), ("columns", "name,filler,n,zip"), ("encoding", "latin1")];
    for (file, keys) in [(text.as_bytes(), &[("layout_text", layout)][..]), (&latin, &by_widths)] {
        let result = read(file, &[keys, &[("skip_lines", "1"), ("type.n", "integer")]].concat());
        assert_eq!(result.json, expected);
        assert_eq!(
            result.failures(),
            [r#"4: the line has "surplus" after its last field, which ends at 14"#]
        );
    }
}

#[test]
fn lines_up_to_the_next_start_are_one_record() {
    let keys = [("pattern", r"^(?<at>\S+ \S+) (?<level>[A-Z]+) (?<text>.*)"), ("start", r"^\d{4}-")];
    let file = "stray\r\n2024-01-31 10:15:00,5 ERROR boom\r\n  at a\r\n\r\n  at b\r\n\r\n2024-01-31 10:16:00 INFO ok";
    let result = read(file, &keys);
    assert_eq!(
        result.json,
        [
            r#"{"at":"2024-01-31 10:15:00.5","level":"ERROR","text":"boom\n  at a\n\n  at b"}"#,
            r#"{"at":"2024-01-31 10:16:00","level":"INFO","text":"ok"}"#
        ]
    );
    assert_eq!(result.failures(), ["1: it does not match the setting `pattern`"]);
}

#[test]
fn both_kinds_of_syslog_are_guessed_and_read() {
    let file = "<165>1 2003-08-24T05:14:15.000003999-07:00 host app 87 ID47 [a b=\"\\\"] \"][c] \u{feff}It's time\n\
                <34>Oct  1 22:14:15 mymachine su[12]: 'su root' failed\n\
                2024-01-31T10:15:00+01:00 web kernel: up\n<0>1 - - - - - -\n<192>1 - - - - - -\nnoise\n";
    let rows = |keys| read(file, keys).cells.iter().map(|row| row.join("|")).collect::<Vec<_>>();
    assert_eq!(
        rows(&[("file", "messages")]),
        [
            "local4|notice|2003-08-24T05:14:15.000003999-07:00|2003-08-24 12:14:15.000003Z|host|app|87|ID47|[a b=\"\\\"] \"][c]|It's time",
            "auth|crit|Oct  1 22:14:15||mymachine|su|12|||'su root' failed",
            "||2024-01-31T10:15:00+01:00|2024-01-31 09:15:00Z|web|kernel||||up",
            "kern|emerg||||||||",
        ]
    );
    assert_mentions(
        &rows(&[("format", "syslog"), ("year", "2024"), ("zone", "Europe/Paris")])[1],
        "|2024-10-01 20:14:15Z|",
    );
    assert_eq!(
        read(file, &[("format", "syslog")]).failed.iter().map(|it| it.line).collect::<Vec<_>>(),
        [5, 6]
    );
}

#[test]
fn the_rest_of_a_line_that_was_cut_short_fails() {
    let keys = [("widths", "2,2")];
    let mark = cut_all(open(b"aabb\ncc", &keys, None).unwrap()).unwrap().remove(0).to;
    let batch =
        cut_all(open(b"aabb\nccdd\neeff\n", &keys, Some(&mark)).unwrap()).unwrap().remove(0).batch.unwrap();
    let unpacked = Unpacked::new(&batch).unwrap();
    let records = unpacked.records().unwrap();
    assert_eq!((records.failed[0].line, records.tables[0].column(0).collect()), (2, vec!["ee"]));
}

#[test]
fn settings_are_refused_before_any_file_is_read() {
    let cases: [(&[_], _); 8] = [
        (&[("format", "fixed")], "needs either"),
        (&[("widths", "1,x")], "cannot hold \"x\""),
        (&[("pattern", "(")], "`pattern` is wrong"),
        (&[("pattern", "(a)")], "needs a named group"),
        (&[("format", "syslog"), ("zone", "Mars")], "zone cannot be \"Mars\""),
        (&[("format", "json"), ("delimiter", ";")], "the format json has no setting \"delimiter\""),
        (&[("format", "csv"), ("encoding", "cp037")], "only the formats smf and copybook"),
        (&[("copybook", "client.cpy")], "only the command line reads"),
    ];
    cases.into_iter().for_each(|(keys, message)| assert_mentions(&try_settings(keys).unwrap_err(), message));
}
