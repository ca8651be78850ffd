//! What rules make of records.

use fastrand::Rng;

use crate::cuts::outcome;
use crate::{Read, assert_mentions, read, samples, try_read, try_settings};

/// One rule for all records, with these fields.
pub fn rule(fields: &str) -> String {
    format!("[[rule]]\nname = 'r'\n[rule.fields]\n{fields}")
}

fn ruled(file: &str, rules: &str) -> Read {
    read(file, &[("rules_text", rules), ("header", "true")])
}

const BY_KIND: &str = "[[rule]]\nname = 'a'\nmatch.kind = ['A', 'AB']\ntable = 'as'\n\
                       [[rule]]\nname = 'b'\nmatch.kind = { pattern = 'A?B' }\nfields.m = { from = 'n' }\n";

#[test]
fn records_with_no_rule_or_several_are_counted_and_fail_unless_ignored() {
    let file = "kind,n\nA,1\nC,2\nAB,3\n B ,4\nBB,5\n";
    let failing = ruled(file, BY_KIND);
    assert_eq!(failing.json, [r#"{"kind":"A","n":1}"#, r#"{"m":4,"kind":" B "}"#]);
    assert_eq!(
        failing.failures()[..2],
        [r#"3: it matches no rule; column "kind": "C""#, "4: it matches both the rules a and b"]
    );
    assert_eq!((failing.strays, failing.filtered, &failing.failed[0].record[..]), ([2, 1], 0, &b"C,2"[..]));
    let ignoring = ruled(file, &format!("unmatched = 'ignore'\nambiguous = 'ignore'\n{BY_KIND}"));
    assert_eq!((ignoring.strays, ignoring.filtered, ignoring.failed.len()), ([2, 1], 3, 0));
}

#[test]
fn each_check_passes_its_edge_and_fails_just_beyond() {
    for (keys, good, stored, bad, reason) in [
        ("type = 'integer'", "7.0", "7", "7.5", "not a whole number"),
        ("type = 'integer'", "9223372036854775807", "9223372036854775807", "9223372036854775808", "range"),
        ("required = true", "x", r#""x""#, " ", "required"),
        ("type = 'decimal', max = 0.10000000000000000001", "0.1", "0.1", "0.10000000000000000002", "above"),
        ("type = 'decimal', min = -1.5", "-1.50", "-1.50", "-10", "below"),
        ("type = 'decimal', min = 0", "-0.0", "-0.0", "-0.01", "below"),
        ("type = 'date', min = 2024-01-31", "31.01.2024", r#""2024-01-31""#, "2024-01-30", "below"),
        ("type = 'boolean'", "Y", "true", "perhaps", "not true or false"),
        ("type = 'text', pattern = 'a|b'", "b", r#""b""#, "ab", "pattern"),
        ("type = 'integer', one_of = [1, 2]", "2.00", "2", "3", "not one of 1, 2"),
        ("type = 'decimal', default = 1.5, max = 2", "", "1.5", "3", "above"),
        (r"part = '-(\d+)', type = 'integer'", "a-12", "12", "a", "has no part"),
    ] {
        let read = ruled(&format!("n,v\n1,{good}\n2,{bad}\n"), &rule(&format!("v = {{ {keys} }}")));
        assert_eq!(read.json, [format!(r#"{{"v":{stored},"n":1}}"#)], "{keys}");
        assert_mentions(&read.failures()[0], "3: rule r: column \"v\"");
        assert_mentions(&read.failures()[0], reason);
    }
}

#[test]
fn a_file_s_own_notation_gives_the_same_rows() {
    let rules = rule(
        "Net = { type = 'decimal', default = 0.5, max = 1234.5 }\nday = { type = 'date' }\n\
         gross = { type = 'decimal', compute = 'net * 1.19' }",
    );
    let clean = ruled("net,day\n1234.5,2024-01-31\n,2024-02-01\n", &rules);
    assert_eq!(clean.json[0], r#"{"Net":1234.5,"day":"2024-01-31","gross":1469.055}"#);
    assert_eq!(ruled("DAY; NET \r\n31.01.2024;1.234,5\r\n01.02.2024;\r\n", &rules).json, clean.json);
}

#[test]
fn cells_that_were_unescaped_pass_beside_those_that_were_not() {
    let read = ruled("a,b,c\n\"x\"\"\",\"y\"\"\",z\nx,y,z\n", &rule("b = { required = true }"));
    assert_eq!(read.cells, [["y\"", "x\"", "z"], ["y", "x", "z"]]);
}

#[test]
fn a_filtered_record_does_not_fail_for_its_other_fields() {
    let rules = "[[rule]]\nname = 'r'\nfilter = 'twice > 2'\nchecks = ['a < n']\nother_fields = 'drop'\n\
                 fields.a = { type = 'integer' }\nfields.n = { type = 'integer', store = false }\n\
                 fields.twice = { type = 'integer', compute = 'n * 2' }";
    let read = ruled("n,a,b\n1,x,y\n2,1,y\n3,3,y\n", rules);
    assert_eq!((&read.json[..], read.filtered), (&[r#"{"a":1,"twice":4}"#.to_owned()][..], 1));
    assert_eq!(read.failures(), [r#"4: rule r: `a < n` does not hold; a is "3"; n is "3""#]);
}

#[test]
fn lookups_and_lineage_fill_columns() {
    let rules = format!(
        "lookup.l = {{ file = '/l.csv', key = 'k' }}\n{}",
        rule(
            "k = {}\nv = { lookup = 'l.v', by = 'k' }\nrun = { lineage = 'run' }\nline = { lineage = 'line' }\n\
             stem = { lineage = 'file', part = '(.*)[.]' }\nat = { lineage = 'load_time' }"
        )
    );
    let read = ruled("k\nx\nnone\n", &rules);
    assert_eq!(
        read.json,
        [r#"{"k":"x","v":"found","run":7,"line":2,"stem":"test","at":"1970-01-01 00:00:01Z"}"#]
    );
    assert_mentions(&read.failures()[0], r#""none" is not in the lookup"#);
    assert_mentions(&ruled("k\nnone\n", &rules.replace("by =", "default = '?', by =")).json[0], r#""v":"?""#);
}

#[test]
fn parameters_have_defaults_and_keep_their_types() {
    let fields =
        "n = { type = 'decimal', max = '${top}' }\nm = { type = 'decimal', compute = 'n - params.top' }";
    let rules = format!("parameters.top = 1.10\n{}", rule(fields));
    assert_eq!(ruled("n\n1\n2\n", &rules).json, [r#"{"n":1,"m":-0.10}"#]);
    assert_eq!(read("n\n2\n", &[("rules_text", &rules), ("parameter.top", "2")]).json, [r#"{"n":2,"m":0}"#]);
    for (key, problem) in [("parameter.top", "must be a number"), ("parameter.tip", "no parameter \"tip\"")] {
        assert_mentions(&try_settings(&[("rules_text", &rules), (key, "x")]).unwrap_err(), problem);
    }
}

#[test]
fn a_missing_column_is_named_unless_records_name_their_own_fields() {
    let rules = rule("b = { type = 'integer' }");
    let refusal = try_read("a,c\n1,2\n", &[("rules_text", &rules)]).unwrap_err();
    assert_mentions(&refusal, r#"lacks the column "b", which the rule "r" needs; it has: a, c"#);
    assert_eq!(
        ruled("a\n1\n", &rules.replace("type", "optional = true, type")).json,
        [r#"{"b":null,"a":1}"#]
    );
    assert_eq!(
        read(r#"{"a":1}"#, &[("rules_text", &rules), ("format", "json")]).json,
        [r#"{"b":null,"a":1}"#]
    );
}

#[test]
fn a_table_gets_only_the_fields_of_its_own_records() {
    let file = "{\"kind\":\"A\",\"coupon\":1}\n{\"kind\":\"B\",\"n\":2,\"ticker\":\"x\"}\n";
    let read = read(file, &[("rules_text", BY_KIND), ("format", "json")]);
    assert_eq!(read.json, [r#"{"kind":"A","coupon":1}"#, r#"{"m":2,"kind":"B","ticker":"x"}"#]);
}

#[test]
fn a_rule_may_take_one_view_of_a_copybook() {
    let copybook = "01 R.\n 05 KIND PIC X.\n 05 WORD PIC XX.\n 05 AMOUNT REDEFINES WORD PIC 9V9.\n";
    let rules = "[[rule]]\nname = 'r'\nvariant = 'amount'\nfields.amount = { type = 'decimal', max = 5 }";
    let read_by = |rules| {
        let views = [("select", "KIND"), ("when.W", "WORD"), ("when.N", "AMOUNT")];
        let keys = [("copybook_text", copybook), ("encoding", "ascii"), ("rules_text", rules)];
        try_read("N15WabN99", &[views, keys].concat())
    };
    let read = read_by(rules).unwrap();
    assert_eq!((&read.json[..], read.strays), (&[r#"{"amount":1.5,"KIND":"N"}"#.to_owned()][..], [1, 0]));
    assert_mentions(&read.failures()[1], "above the maximum");
    assert_mentions(&read_by(&rules.replace("'amount'", "'sum'")).unwrap_err(), "it has: amount, word");
}

#[test]
fn an_invalid_file_is_refused_with_line_and_column() {
    for (fields, place, problem) in [
        ("a = { tipe = 'text' }", "4, column 7", "unknown field `tipe`"),
        ("a = { type = 'money' }", "4, column 14", "give text"),
        ("a = { type = 'date', min = 'soon' }", "4, column 28", "not a date"),
        ("a = { min = 1 }", "4, column 13", "needs the `type`"),
        ("a = { pattern = 'a)(b' }", "4, column 17", "pattern is invalid"),
        ("a =\u{a0}{}", "4, column", "no-break space"),
        ("a = {}\nA = {}", "5, column 1", "name of its own"),
        ("a = { lookup = 'l.v', by = 'a' }", "4, column 16", "NAME.COLUMN"),
        ("a = { value = '${b}' }", "4, column 15", "no parameter"),
        ("a = { type = 'text', compute = '\"é\" + b' }", "4, column 39", "\"b\" must be a field"),
        ("a = { type = 'text', compute = '1 + * 2' }", "4, column 37", "'*'"),
        ("a = { type = 'text', compute = 'double(1)' }", "4, column 39", "no function \"double\""),
        (&format!("a = {{ type = 'text', compute = '{}' }}", "(".repeat(3000)), "4, column", ""),
        (&format!("a = {{ type = 'text', compute = '{}1' }}", "1+".repeat(1900)), "4, column", ""),
    ] {
        let refusal = try_settings(&[("rules_text", &rule(fields))]).unwrap_err();
        assert_mentions(&refusal, &format!("rules line {place}"));
        assert_mentions(&refusal, problem);
    }
}

#[test]
fn a_damaged_rule_file_is_read_or_refused_with_its_place() {
    let text: Vec<char> = include_str!("../../../../cluster-config/rules/rules.toml").chars().collect();
    let strays: Vec<char> = "é\"'\\{}[]().,=$#?-0\n".chars().collect();
    let is_refused = |seed: &u64| {
        let (mut random, mut text) = (Rng::with_seed(*seed), text.clone());
        text.insert(random.usize(..text.len()), *random.choice(&strays).unwrap());
        let refusal = try_settings(&[("rules_text", &String::from_iter(text)), ("rules_folder", "/")]).err();
        refusal.inspect(|refusal| assert_mentions(refusal, "rules line ")).is_some()
    };
    assert!((50..300).contains(&(0..300).filter(is_refused).count()));
}

#[test]
fn in_every_format_the_batch_size_changes_nothing_under_rules() {
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        for (file, keys) in samples::all(&mut random) {
            let bare = outcome(&file, &keys, 1 << 20).unwrap();
            let fields =
                "fields.at = { lineage = 'line' }\nfields.half = { type = 'decimal', compute = 'at / 2' }";
            let column = bare.names.iter().find(|name| *name != "record_key").unwrap();
            let rules = format!(
                "[[rule]]\nname = 'low'\nmatch.'{column}' = {{ pattern = '(?s).*[0-4]' }}\ntable = 'low'\n{fields}\n\
                 [[rule]]\nname = 'other'\nmatch.'{column}' = {{ pattern = '(?s)|.*[^0-3]' }}\n\
                 filter = 'at % 5 != 0'\nchecks = ['at % 7 != 0']\n{fields}"
            );
            let keys = [&keys[..], &[("rules_text", &rules)]].concat();
            let whole = outcome(&file, &keys, 1 << 20).unwrap();
            let total = |read: &Read| read.json.len() + read.failed.len() + read.filtered as usize;
            assert_eq!(total(&whole), total(&bare), "seed {seed}: {keys:?}");
            assert!(
                whole
                    .objects()
                    .iter()
                    .all(|row| row["half"].as_f64().map(|half| half * 2.0) == row["at"].as_f64())
            );
            assert!(!whole.json.is_empty(), "seed {seed}: {keys:?}");
            assert_eq!(outcome(&file, &keys, random.usize(1..200)).unwrap(), whole, "seed {seed}: {keys:?}");
        }
    }
}
