//! Finds a file's framing and its alphabet, by reading its first records in each way.

use std::collections::BTreeMap;

use super::picture::Form;
use super::plan::Node;
use super::{Copybook, Framing, OTHER, Shape};
use crate::batch::Layout;
use crate::ebcdic::CodePage;
use crate::format::{self, Head};
use crate::frames::{Framer, Input, Nesting};
use crate::rdw::Prefixes;
use crate::settings::Settings;

const RECORDS_SAMPLED: u64 = 200;
/// Of those that read a file equally well, the first is taken: prefixes are the least likely to fit by chance.
const FRAMINGS: [(&str, Framing); 6] = [
    ("bdw", Framing::Prefixed(Prefixes::Blocks)),
    ("rdw", Framing::Prefixed(Prefixes::Records)),
    ("rdw_exclusive", Framing::Prefixed(Prefixes::BareRecords)),
    ("lines", Framing::Lines),
    ("fixed", Framing::Fixed),
    ("counted", Framing::Counted),
];

pub(crate) fn read_head(head: Input, size: Option<u64>, settings: &Settings) -> Result<Head, String> {
    let mut shape =
        read_settings(settings, settings.code_page.unwrap_or_else(|| guess_code_page(head.bytes)))?;
    let mut notes = Vec::new();
    if settings.code_page.is_none() {
        let name = if shape.code_page == CodePage::Ascii { "ascii" } else { "cp037" };
        notes.push(format!("text is read as {name}; the setting `encoding` decides"));
    }
    let copybook = shape.open()?;
    let columns: Vec<_> = copybook.plans.iter().flat_map(|(_, plan)| plan.columns.clone()).collect();
    settings.notation.check_types(&columns)?;
    if settings.get("float").is_none() && copybook.plans.iter().any(|(_, plan)| has_floats(&plan.nodes)) {
        notes.push("COMP-1 and COMP-2 are read as IBM floats; the setting `float` decides".to_owned());
    }
    match settings.choice("framing", &FRAMINGS)? {
        Some(framing) => shape.framing = framing,
        None if shape.record_bytes.is_some() => {}
        None => {
            let name;
            (name, shape.framing) = guess_framing(head, size, &shape)?;
            notes.extend(
                (shape.framing != Framing::Fixed)
                    .then(|| format!("read with framing={name}, which that setting decides")),
            );
        }
    }
    let record_bytes = copybook.record_bytes() as u64;
    if let Some(size) = size.filter(|size| shape.framing == Framing::Fixed && size % record_bytes != 0) {
        return Err(format!(
            "its {size} bytes are no whole number of records of {record_bytes}; it was cut short, \
             or else the copybook or the setting `framing` or `record_bytes` is wrong"
        ));
    }
    Ok(Head::binary(format::Shape::Copybook(shape), settings, notes))
}

fn read_settings(settings: &Settings, code_page: CodePage) -> Result<Shape, String> {
    let names = |list: &str| {
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
    };
    let mut choices: BTreeMap<_, _> =
        settings.family("when.").map(|(value, list)| (value.to_owned(), names(list))).collect();
    let select = settings.get("select").map(str::to_owned);
    if select.is_some() && choices.is_empty()
        || select.is_none() && choices.keys().any(|value| value != OTHER)
    {
        return Err("the settings `select` and `when.VALUE` need each other".to_owned());
    }
    if choices.is_empty() {
        choices.insert(OTHER.to_owned(), Vec::new());
    }
    let flag =
        |key, off, on| Ok::<_, String>(settings.choice(key, &[(off, false), (on, true)])?.unwrap_or(false));
    Ok(Shape {
        copybook: settings
            .get("copybook_text")
            .ok_or("the format copybook needs the setting `copybook`")?
            .to_owned(),
        framing: Framing::Fixed,
        record_bytes: settings.number("record_bytes", 1..=1 << 20)?,
        code_page,
        trim: settings.trim.unwrap_or(true),
        ieee: flag("float", "ibm", "ieee")?,
        lists_are_full: flag("occurs", "counted", "full")?,
        nulls_bad_numbers: flag("bad_numbers", "fail", "null")?,
        select,
        choices,
    })
}

fn has_floats(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| match node {
        Node::Skip(_) => false,
        Node::Value { field, .. } => field.form == Form::Float,
        Node::Overlay { views, .. } => views.iter().any(|view| has_floats(view)),
        Node::List { body, .. } => has_floats(body),
    })
}

/// Packed and binary numbers have any bytes, so ASCII must be plainly ahead.
fn guess_code_page(head: &[u8]) -> CodePage {
    let ascii = head.iter().filter(|byte| byte.is_ascii_alphanumeric() || **byte == b' ').count();
    let ebcdic = head
        .iter()
        .filter(|byte| matches!(byte, 0x40 | 0xc1..=0xc9 | 0xd1..=0xd9 | 0xe2..=0xe9 | 0xf0..=0xf9));
    if ascii > 4 * ebcdic.count() && ascii * 2 > head.len() { CodePage::Ascii } else { CodePage::USUAL }
}

fn guess_framing(head: Input, size: Option<u64>, shape: &Shape) -> Result<(&'static str, Framing), String> {
    let mut candidates = Vec::new();
    for (name, framing) in FRAMINGS {
        let shape = Shape { framing, nulls_bad_numbers: false, ..shape.clone() };
        let copybook = shape.open()?;
        let is_possible = match framing {
            Framing::Lines => shape.code_page == CodePage::Ascii && is_lines(head.bytes, copybook.bytes),
            Framing::Fixed => size.is_none_or(|size| size % copybook.bytes as u64 == 0),
            Framing::Counted => copybook.varies,
            Framing::Prefixed(_) => !head.bytes.is_empty(),
        };
        let sample = Framer::sample(&copybook, head, Nesting::Nothing, RECORDS_SAMPLED);
        let layout = Layout::new(format::Shape::Copybook(shape), Vec::new(), &Settings::default());
        let records = sample.read(&copybook, &layout);
        let (failed, good) = (records.failed.len(), records.count() + records.filtered as usize);
        // A few prefixes in a row are no chance, so a fault after them is the file's own.
        let is_proven = matches!(framing, Framing::Prefixed(_)) && good >= 3;
        let failed_per_mille = if is_proven { 0 } else { failed * 1000 / (failed + good).max(1) };
        let mut fixed = head.bytes.chunks_exact(copybook.bytes).take(RECORDS_SAMPLED as usize);
        let doubt = (
            failed_per_mille,
            framing == Framing::Fixed && fixed.any(|record| has_data_left(&copybook, record)),
        );
        if is_possible && (!sample.faulty || is_proven) {
            candidates.push((doubt, (name, framing)));
        }
    }
    let best = candidates.into_iter().min_by_key(|(doubt, _)| *doubt);
    Ok(best.map_or(("fixed", Framing::Fixed), |(_, framing)| framing))
}

/// Whether more than padding follows what the record's counts allow for.
fn has_data_left(copybook: &Copybook, record: &[u8]) -> bool {
    let rest = copybook.counted_length(record).ok().flatten().and_then(|length| record.get(length..));
    rest.is_some_and(|rest| !copybook.decoder.alphabet.trim(rest).is_empty())
}

/// Whether it is text whose first line has room for no more than a record, spaces aside.
fn is_lines(head: &[u8], record_bytes: usize) -> bool {
    let is_text = head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace() || byte == 0x1a);
    is_text
        && memchr::memchr2(b'\n', b'\r', head)
            .is_some_and(|end| head[..end].trim_ascii_end().len() <= record_bytes)
}
