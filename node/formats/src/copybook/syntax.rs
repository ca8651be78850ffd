//! Reads a copybook's text into a tree of items.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::picture::{Field, Sign, Usage};

const RECORD_BYTES_MAX: usize = 1 << 20;
const LISTING_WORDS: [&str; 4] = ["EJECT", "SKIP1", "SKIP2", "SKIP3"];
const CLAUSE_WORDS: [&str; 22] = [
    "REDEFINES",
    "PIC",
    "PICTURE",
    "USAGE",
    "OCCURS",
    "DEPENDING",
    "ASCENDING",
    "DESCENDING",
    "INDEXED",
    "SIGN",
    "LEADING",
    "TRAILING",
    "SEPARATE",
    "VALUE",
    "VALUES",
    "SYNC",
    "SYNCHRONIZED",
    "JUST",
    "JUSTIFIED",
    "BLANK",
    "GLOBAL",
    "EXTERNAL",
];

#[derive(Default)]
pub(super) struct Item {
    pub line: usize,
    /// `None` for a filler.
    pub name: Option<String>,
    /// Whether it shares the place of the item before it.
    pub redefines: bool,
    pub occurs: Option<Occurs>,
    /// `None` for a group.
    pub field: Option<Field>,
    pub children: Vec<Item>,
    /// Of one occurrence, at its largest.
    pub bytes: usize,
}

pub(super) struct Occurs {
    pub max: usize,
    pub depends_on: Option<String>,
}

impl Item {
    pub fn is_named(&self, name: &str) -> bool {
        self.name
            .as_ref()
            .is_some_and(|own| own.replace('_', "-").eq_ignore_ascii_case(&name.replace('_', "-")))
    }

    /// Whether it or an item inside it passes the test.
    pub fn has(&self, test: &impl Fn(&Item) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.has(test))
    }

    pub fn total_bytes(&self) -> usize {
        self.bytes * self.occurs.as_ref().map_or(1, |occurs| occurs.max)
    }

    /// Its children, each with those that redefine it.
    pub fn overlays(&self) -> impl Iterator<Item = &[Item]> {
        self.children.chunk_by(|_, next| next.redefines)
    }
}

pub(super) fn overlay_bytes(views: &[Item]) -> usize {
    views.iter().map(Item::total_bytes).max().unwrap_or(0)
}

/// One sentence of the copybook.
#[derive(Default)]
struct Entry {
    level: u8,
    item: Item,
    redefined: Option<String>,
    picture: Option<String>,
    usage: Option<Usage>,
    sign: Option<Sign>,
}

/// The root is a group of the copybook's records, which all begin at its start.
pub(super) fn parse(text: &str) -> Result<Item, String> {
    let mut entries = Vec::new();
    for (line, words) in sentences(text) {
        entries.extend(read_entry(line, words).map_err(|problem| format!("line {line}: {problem}"))?);
    }
    if entries.is_empty() {
        return Err("it declares no field".to_owned());
    }
    build(Entry::default(), &mut entries.into_iter().peekable())
}

fn build(mut entry: Entry, rest: &mut Peekable<IntoIter<Entry>>) -> Result<Item, String> {
    let mut item = std::mem::take(&mut entry.item);
    while let Some(mut child) = rest.next_if(|next| next.level > entry.level) {
        let views = item.children.chunk_by(|_, next| next.redefines).next_back().unwrap_or_default();
        child.item.redefines = match &child.redefined {
            Some(name)
                if child.level > 1
                    && !views.iter().any(|view| view.is_named(name) || view.name.is_none()) =>
            {
                return Err(format!(
                    "line {}: it redefines {name}, which is not the item before it",
                    child.item.line
                ));
            }
            Some(_) => true,
            None => child.level == 1,
        };
        (child.usage, child.sign) =
            (child.usage.or(entry.usage), child.sign.or(entry.sign.filter(|_| is_signed(&child))));
        item.children.push(build(child, rest)?);
    }
    let at_line = |problem| format!("line {}: {problem}", item.line.max(1));
    if item.children.is_empty() {
        let field = Field::new(entry.picture.as_deref(), entry.usage.unwrap_or(Usage::Display), entry.sign)
            .map_err(at_line)?;
        (item.bytes, item.field) = (field.bytes, Some(field));
    } else if entry.picture.is_some() {
        return Err(at_line("an item with a picture cannot have others inside it".to_owned()));
    } else {
        item.bytes = item.overlays().map(overlay_bytes).sum();
    }
    if item.total_bytes() > RECORD_BYTES_MAX {
        return Err(format!(
            "line {}: the item is larger than {} MiB",
            item.line.max(1),
            RECORD_BYTES_MAX >> 20
        ));
    }
    Ok(item)
}

/// A group's sign clause is for its signed numbers only.
fn is_signed(entry: &Entry) -> bool {
    entry.picture.as_ref().is_none_or(|picture| picture.starts_with('S'))
}

/// `None` for an entry that takes no room.
fn read_entry(line: usize, words: Vec<String>) -> Result<Option<Entry>, String> {
    let mut words = words.into_iter().peekable();
    let first = words.next().unwrap_or_default();
    let level = match first.parse() {
        Ok(66 | 88) => return Ok(None),
        Ok(77) => 1,
        Ok(level @ 1..=49) => level,
        _ if first.eq_ignore_ascii_case("COPY") => {
            return Err("put the copied text in the place of COPY".to_owned());
        }
        _ => return Err(format!("{first:?} is no level number")),
    };
    let is_clause = |word: &str| CLAUSE_WORDS.contains(&word) || Usage::named(word).is_some();
    let name = words.next_if(|word| !is_clause(&word.to_ascii_uppercase()));
    let item =
        Item { line, name: name.filter(|name| !name.eq_ignore_ascii_case("FILLER")), ..Item::default() };
    let mut entry = Entry { level, item, ..Entry::default() };
    let noise = ["IS", "ARE", "ON", "TIMES", "CHARACTER", "USAGE", "SIGN", "GLOBAL", "EXTERNAL"];
    let mut words =
        words.map(|word| word.to_ascii_uppercase()).filter(|word| !noise.contains(&word.as_str())).peekable();
    while let Some(word) = words.next() {
        let mut operand = || words.next().ok_or(format!("{word} needs something after it"));
        let count = |text: String| {
            text.parse::<u32>().map(|count| count as usize).map_err(|_| format!("{text:?} is no count"))
        };
        match (word.as_str(), &mut entry.item.occurs) {
            ("REDEFINES", _) => entry.redefined = Some(operand()?),
            ("PIC" | "PICTURE", _) if entry.picture.is_none() => entry.picture = Some(operand()?),
            ("OCCURS", occurs) => *occurs = Some(Occurs { max: count(operand()?)?, depends_on: None }),
            ("TO", Some(occurs)) => occurs.max = count(operand()?)?,
            ("DEPENDING", Some(occurs)) => occurs.depends_on = Some(operand()?),
            ("OF" | "IN", Some(_)) => drop(operand()?),
            ("LEADING" | "TRAILING", _) => {
                entry.sign = Some(Sign {
                    leading: word == "LEADING",
                    separate: words.next_if_eq("SEPARATE").is_some(),
                })
            }
            ("SYNC" | "SYNCHRONIZED", _) => {
                return Err(
                    "SYNCHRONIZED is not supported; remove it, and declare any slack bytes as FILLER"
                        .to_owned(),
                );
            }
            (
                "VALUE" | "VALUES" | "ASCENDING" | "DESCENDING" | "INDEXED" | "JUST" | "JUSTIFIED" | "BLANK",
                _,
            ) => while words.next_if(|word| !is_clause(word)).is_some() {},
            _ if let Some(usage) = Usage::named(&word) => entry.usage = Some(usage),
            _ => return Err(format!("{word:?} is not understood here; is a period missing before it?")),
        }
    }
    if entry.item.occurs.as_ref().is_some_and(|occurs| occurs.max == 0) {
        return Err("the item can never occur".to_owned());
    }
    Ok(Some(entry))
}

/// The words up to each period, with the line on which they begin.
fn sentences(text: &str) -> Vec<(usize, Vec<String>)> {
    let text = text.replace("\r\n", "\n");
    let lines = || text.split(['\n', '\r']);
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('*');
    let has_margins = lines().find(is_code).is_some_and(|line| without_sequence(line).is_some());
    let (mut sentences, mut words, mut first_line) = (Vec::new(), Vec::new(), 0);
    for (index, line) in lines().enumerate() {
        let mut rest = without_sequence(line).filter(|_| has_margins).map_or(line, without_identification);
        rest = rest.strip_prefix('-').filter(|_| has_margins).unwrap_or(rest).trim_matches(is_gap);
        if rest.starts_with(['*', '/']) {
            continue;
        }
        while !rest.is_empty() && !rest.starts_with("*>") {
            let mut quote = None;
            let ends_word = |character: char| {
                quote = if quote == Some(character) {
                    None
                } else {
                    quote.or(Some(character).filter(|it| "'\"".contains(*it)))
                };
                quote.is_none() && is_gap(character)
            };
            let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
            rest = after.trim_start_matches(is_gap);
            let ended = word.strip_suffix('.').filter(|_| quote.is_none());
            let word = ended.unwrap_or(word.trim_end_matches([',', ';']));
            if !word.is_empty() && !LISTING_WORDS.contains(&word) {
                first_line = if words.is_empty() { index + 1 } else { first_line };
                words.push(word.to_owned());
            }
            if ended.is_some() && !words.is_empty() {
                sentences.push((first_line, std::mem::take(&mut words)));
            }
        }
    }
    sentences.extend((!words.is_empty()).then_some((first_line, words)));
    sentences
}

fn is_gap(character: char) -> bool {
    character.is_whitespace() || character.is_control()
}

/// From column 7 on, unless a level number or a tab comes before that.
fn without_sequence(line: &str) -> Option<&str> {
    let (margin, code) = line.split_at_checked(6).unwrap_or((line, ""));
    let is_level =
        margin.split_whitespace().next().is_some_and(|word| word.len() <= 2 && word.parse::<u8>().is_ok());
    (!is_level && !margin.contains('\t') && !margin.trim_start().starts_with('*')).then_some(code)
}

/// Columns 73 to 80 hold a name or a number, unless the line's code runs on into them.
fn without_identification(code: &str) -> &str {
    let is_label = |(_, tail): &(&str, &str)| {
        tail.len() <= 8 && !tail.ends_with('.') && !tail.trim_start().contains(' ')
    };
    code.trim_end().split_at_checked(72 - 6).filter(is_label).map_or(code, |(code, _)| code)
}
