//! Small files of each format, made from a seed.

use std::io::{Cursor, Write};

use fastrand::Rng;
use zip::write::SimpleFileOptions;

pub type Sample = (Vec<u8>, Vec<(&'static str, &'static str)>);

pub const ORDERS: &str = "
       01  ORDER-REC.
           05  KIND        PIC X.
           05  AMOUNT      PIC S9(3)V99 COMP-3.
           05  BODY        PIC X(4).
           05  PAIR REDEFINES BODY.
               10  LEFT-N  PIC S99.
               10  RIGHT-N PIC S9(4) COMP.
           05  N           PIC 9.
           05  ITEM OCCURS 0 TO 3 DEPENDING ON N.
               10  SKU     PIC XX.
               10  RATE    COMP-1.";

/// Capitals, digits and spaces.
pub fn ebcdic(text: &str) -> Vec<u8> {
    let byte = |byte: u8| match byte {
        b'0'..=b'9' => byte - b'0' + 0xf0,
        b'A'..=b'I' => byte - b'A' + 0xc1,
        b'J'..=b'R' => byte - b'J' + 0xd1,
        b'S'..=b'Z' => byte - b'S' + 0xe2,
        _ => 0x40,
    };
    text.bytes().map(byte).collect()
}

pub fn prefixed(code: u8, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16 + 4).to_be_bytes()[..], &[code, 0], bytes].concat()
}

/// Spans the records over blocks of at most so many bytes.
pub fn blocked(records: &[Vec<u8>], block_bytes: usize) -> Vec<u8> {
    let (mut file, mut block) = (Vec::new(), Vec::new());
    for record in records {
        let mut rest = &record[..];
        while !rest.is_empty() {
            if block.len() + 9 > block_bytes {
                file.extend(prefixed(0, &std::mem::take(&mut block)));
            }
            let is_first = rest.len() == record.len();
            let piece = rest.split_off(..rest.len().min(block_bytes - 8 - block.len())).unwrap();
            block.extend(prefixed(u8::from(!rest.is_empty()) + 2 * u8::from(!is_first), piece));
        }
    }
    [file, prefixed(0, &block)].concat()
}

pub fn unblocked(records: &[Vec<u8>]) -> Vec<u8> {
    records.iter().flat_map(|record| prefixed(0, record)).collect()
}

/// Without its RDW, written on 2026-05-21 by the system SYSA.
pub fn smf_record(number: u8, subtype: Option<u16>, hundredths: u32, body: &[u8]) -> Vec<u8> {
    let flags = if subtype.is_some() { 0x5e } else { 0x1e };
    let rest = subtype.map_or(Vec::new(), |subtype| [ebcdic("SUB1"), subtype.to_be_bytes().into()].concat());
    [&[flags, number][..], &hundredths.to_be_bytes(), &[0x01, 0x26, 0x14, 0x1f], &ebcdic("SYSA"), &rest, body]
        .concat()
}

/// Of type 115.215, with a section for each of these buffer pools.
pub fn pool_record(hundredths: u32, pools: &[u32]) -> Vec<u8> {
    let triplet = [&[0, 0, 0, 44, 0, 16][..], &(pools.len() as u16).to_be_bytes()].concat();
    let sections = pools.iter().flat_map(|pool| [0, 0, *pool, 1000].map(u32::to_be_bytes).concat());
    smf_record(115, Some(215), hundredths, &[vec![0; 12], triplet, sections.collect()].concat())
}

pub fn order(kind: &str, items: usize) -> Vec<u8> {
    let item = [ebcdic("AB"), vec![0x41, 0x18, 0, 0]].concat();
    [
        ebcdic(kind),
        vec![0x12, 0x34, 0x5d],
        ebcdic("4J"),
        vec![0xff, 0xfe],
        ebcdic(&items.to_string()),
        item.repeat(items),
    ]
    .concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Each sheet is the XML of its rows. Style 1 is a date's.
pub fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let (mut names, mut links, mut parts) = (String::new(), String::new(), Vec::new());
    for (id, (name, rows)) in sheets.iter().enumerate() {
        names += &format!(r#"<sheet name="{name}" sheetId="{}" r:id="r{id}"/>"#, id + 1);
        links +=
            &format!(r#"<Relationship Id="r{id}" Type="{TYPES}/worksheet" Target="worksheets/{id}.xml"/>"#);
        parts.push((
            format!("xl/worksheets/{id}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    let root = format!(r#"<Relationship Id="r" Type="{TYPES}/officeDocument" Target="xl/workbook.xml"/>"#);
    let styles = r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#;
    parts.extend([
        ("_rels/.rels".to_owned(), format!("<Relationships>{root}</Relationships>")),
        (
            "xl/workbook.xml".to_owned(),
            format!(r#"<workbook xmlns:r="{TYPES}"><sheets>{names}</sheets></workbook>"#),
        ),
        ("xl/_rels/workbook.xml.rels".to_owned(), format!("<Relationships>{links}</Relationships>")),
        ("xl/styles.xml".to_owned(), styles.to_owned()),
    ]);
    zipped(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}

/// A cell that begins with `=` is a number, and one with `@` a date's number.
pub fn sheet_row(number: usize, cells: &[&str]) -> String {
    let cell = |(cell, column): (&&str, char)| match cell.split_at_checked(1) {
        None => String::new(),
        Some(("=", value)) => format!(r#"<c r="{column}{number}"><v>{value}</v></c>"#),
        Some(("@", value)) => format!(r#"<c r="{column}{number}" s="1"><v>{value}</v></c>"#),
        _ => format!(r#"<c r="{column}{number}" t="inlineStr"><is><t>{cell}</t></is></c>"#),
    };
    format!(r#"<row r="{number}">{}</row>"#, cells.iter().zip('A'..).map(cell).collect::<String>())
}

/// One of each format and framing, with good and bad records.
pub fn all(random: &mut Rng) -> Vec<Sample> {
    let mut mix = |pieces: &[&str], between: &str| {
        (0..25).map(|_| pieces[random.usize(..pieces.len())]).collect::<Vec<_>>().join(between)
    };
    let objects = [
        r#"{"a":1,"b":"x]"}"#,
        r#"{"b":"é\"\n","c":{"d":[1, 2]}}"#,
        r#"{"a":2.5e1,"e":null}"#,
        "{}",
        "12345",
    ];
    let elements = [
        "<r a='1'><b>é &amp;</b></r>",
        "<r/>",
        "<n:r><c>1</c><c>2</c></n:r>",
        "<r><b></r>",
        "<!-- <r> -->\r\n",
        "</g><g>",
    ];
    let log = ["[1] one", "[2] two é", "  more", "", "[x] bad"];
    let syslog =
        ["<34>Oct 11 22:14:15 host su: failed", "<165>1 2003-10-11T22:14:15Z h a 1 - [x y=\"]\"] m", "noise"];
    let rows: String = (2..30).map(|row| sheet_row(row, &["=1", "a\nb"])).collect();
    let mut samples: Vec<Sample> = [
        (
            format!("a,b\n{}", mix(&["1,x", "2,\"y\r\nz\"", "3,\"", ",", "Total,"], "\r\n")),
            vec![("header", "true")],
        ),
        (
            format!("{{\"a\":0}}\n{}", mix(&[objects[0], objects[1], objects[2], "{\"a\":", "{}"], "\n")),
            vec![("format", "json")],
        ),
        (format!("[\r\n{}\r\n]\r\n", mix(&objects, " ,\r\n")), vec![("format", "json")]),
        (
            format!("{{\"n\":[0],\"d\":[{}],\"z\":1}}", mix(&objects, ",")),
            vec![("format", "json"), ("element", "d")],
        ),
        (
            format!("<x xmlns:n='u' xmlns='u'><g>{}</g></x>\n", mix(&elements, "")),
            vec![("format", "xml"), ("element", "{u}r")],
        ),
        (mix(&log, "\r\n"), vec![("widths", "3,4"), ("columns", "a,b")]),
        (mix(&log, "\r\n"), vec![("pattern", r"^\[(?<n>\d)\] (?<text>.*)"), ("start", r"^\[")]),
        (mix(&syslog, "\r"), vec![("format", "syslog")]),
    ]
    .map(|(text, keys)| (text.into_bytes(), keys))
    .into();

    let record = |index: u32| match random.u8(..4) {
        0 => pool_record(index / 4, &[1, 2]),
        1 => smf_record(30, Some(4), index / 4, &[0, 0, 0, 32, 0, 2, 0, 1, 0, 4]),
        2 => {
            smf_record(80, None, index / 4, &[&[0; 20][..], &[0, 92, 0, 1], &[0; 54], &[1, 1, 0xc1]].concat())
        }
        _ => smf_record(200, None, index / 4, &[7; 30]),
    };
    let records: Vec<Vec<u8>> = (0..25).map(record).collect();
    let orders: Vec<Vec<u8>> =
        (0..25).map(|_| order(["A", "B", "C"][random.usize(..3)], random.usize(..4))).collect();
    let padded = orders.iter().flat_map(|order| order.iter().copied().chain([0x40; 27]).take(27)).collect();
    let copybook = |framing| vec![("copybook_text", ORDERS), ("framing", framing)];
    let chosen = vec![("select", "KIND"), ("when.A", "BODY"), ("when.B", "PAIR")];
    samples.extend([
        (unblocked(&records), vec![("format", "smf")]),
        (blocked(&records, 100), vec![("format", "smf"), ("types", "115,200")]),
        (padded, copybook("fixed")),
        (orders.concat(), copybook("counted")),
        (unblocked(&orders), vec![("copybook_text", ORDERS)]),
        (blocked(&orders, 40), [copybook("bdw"), chosen].concat()),
        (workbook(&[("one", &(sheet_row(1, &["a", "b"]) + &rows))]), vec![]),
    ]);
    let utf_16 = format!("\u{feff}{}", String::from_utf8_lossy(&samples[2].0))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    samples.extend([
        (utf_16, samples[2].1.clone()),
        (gzip(&samples[4].0), samples[4].1.clone()),
        (zstd::encode_all(&samples[9].0[..], 1).unwrap(), samples[9].1.clone()),
        (zipped(&[("a.csv", &samples[0].0)]), samples[0].1.clone()),
    ]);
    samples
}
