//! XML: each occurrence of a chosen element is a record. No DTD or entity is ever read or expanded.

mod guess;
mod record;

use encoding_rs::Encoding;
use memchr::memchr;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{PrefixDeclaration, QName};
use serde::{Deserialize, Serialize};

use crate::column::fold_name;
use crate::fields::{self, DEPTH_MAX};
use crate::format::{self, Head, TextHead};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::lines::{count_ends, step_over};
use crate::records::Records;

/// A mark holds the open elements, so they must stay small.
const OPEN_BYTES_MAX: usize = 64 << 10;

type Bindings = Vec<(String, String)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    elements: Vec<Selector>,
    /// The folded names of columns whose element repeats, so that a single one is a list too.
    lists: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Selector {
    namespace: Option<String>,
    /// Local names: the element's own last, and before it those of its nearest ancestors.
    path: Vec<String>,
}

impl Selector {
    /// From `order`, `orders/order` or `{urn:shop}order`.
    fn new(text: &str) -> Selector {
        let qualified = text.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (namespace, path) =
            qualified.map_or((None, text), |(namespace, path)| (Some(namespace.to_owned()), path));
        let names = path.split('/').filter(|name| !name.is_empty());
        Selector { namespace, path: names.map(|name| local_name(name).to_owned()).collect() }
    }

    fn matches(&self, start: &BytesStart, open: &[(String, Bindings)]) -> bool {
        let name = start.name().into_inner();
        let mut names =
            [name].into_iter().chain(open.iter().rev().map(|(name, _)| name.as_str())).map(local_name);
        let is_in = |wanted: &String| {
            let prefix = name.split_once(':').map_or("", |(prefix, _)| prefix);
            let own = bindings(start);
            let mut all = own.iter().chain(open.iter().rev().flat_map(|(_, bindings)| bindings));
            all.find(|(bound, _)| bound == prefix).map_or("", |(_, namespace)| namespace) == wanted
        };
        self.path.iter().rev().all(|wanted| names.next() == Some(wanted))
            && self.namespace.as_ref().is_none_or(is_in)
    }
}

fn local_name(name: &str) -> &str {
    QName(name).local_name().into_inner()
}

fn bindings(start: &BytesStart) -> Bindings {
    let mut attributes = start.attributes();
    let bindings = attributes.with_checks(false).map_while(Result::ok).filter_map(|attribute| {
        let prefix = match attribute.key.as_namespace_binding()? {
            PrefixDeclaration::Default => "",
            PrefixDeclaration::Named(prefix) => prefix,
        };
        Some((prefix.to_owned(), attribute.value.into_owned()))
    });
    bindings.collect()
}

pub(crate) fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    let Event::Decl(declaration) = quick_xml::Reader::from_reader(head).read_event().ok()? else {
        return None;
    };
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())
        .filter(|encoding| encoding.is_ascii_compatible())
}

pub(crate) fn read_head(head: TextHead) -> Result<Head, String> {
    let (elements, note) = match head.settings.get("element") {
        Some(_) => (head.settings.list("element").map(Selector::new).collect(), None),
        None => {
            let path = guess::repeating_element(head.input.bytes)?.join("/");
            let note = format!(
                "each <{path}> is taken as a record, and the rest is passed over; the setting `element` decides"
            );
            (vec![Selector::new(&path)], Some(note))
        }
    };
    let mut shape = Shape { elements, lists: head.settings.list("lists").map(fold_name).collect() };
    let infer = |shape: &Shape| head.infer(format::Shape::Xml(shape.clone()), Vec::new(), Nesting::Nothing);
    let lists = infer(&shape)?.layout.columns.into_iter().filter(|column| column.holds_json);
    shape.lists.extend(lists.map(|column| fold_name(&column.name)));
    let mut found = infer(&shape)?;
    if found.layout.columns.is_empty() {
        let place = if head.input.complete { "the file" } else { "the first MiB" };
        found.notes.push(format!("{place} holds no record; the setting `element` decides"));
    } else {
        found.notes.extend(note);
    }
    Ok(found)
}

impl Reader for Shape {
    fn split(&self, input: Input, nesting: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        if input.bytes[0] != b'<' {
            let Some(end) = memchr(b'<', input.bytes).or(input.complete.then_some(input.bytes.len())) else {
                return Ok(None);
            };
            let in_document = matches!(nesting, Nesting::Elements(open) if !open.is_empty());
            if !in_document
                && !input.bytes[..end].iter().all(|&byte| byte.is_ascii_whitespace() || byte == 0x1a)
            {
                return Err("it is not XML: there is text outside the root element".into());
            }
            return Ok(Some(step_over(input, end)));
        }
        if *nesting == Nesting::Nothing {
            *nesting = Nesting::Elements(Vec::new());
        }
        let Nesting::Elements(open) = nesting else {
            return Err("the file was begun in another format".into());
        };
        let mut parser = quick_xml::Reader::from_reader(input.bytes);
        // A record with a wrong tag inside fails alone, when it is read.
        (parser.config_mut().check_end_names, parser.config_mut().allow_unmatched_ends) = (false, true);
        let is_record = |start: &BytesStart| self.elements.iter().any(|element| element.matches(start, open));
        let framed = match parser.read_event() {
            Ok(Event::Start(start)) if is_record(&start) => parser.read_to_end(start.name()).map(|_| true),
            Ok(Event::Empty(start)) => Ok(is_record(&start)),
            Ok(Event::Start(start)) => enter(open, &start).map(|()| Ok(false))?,
            Ok(Event::End(end)) => match open.pop_if(|(name, _)| name == end.name().into_inner()) {
                Some(_) => Ok(false),
                None => {
                    return Err(format!("it is not XML: </{}> closes no open element", end.name().0).into());
                }
            },
            other => other.map(|_| false),
        };
        let end = (parser.buffer_position() as usize).min(input.bytes.len());
        match framed {
            Ok(true) => out.push(&input.bytes[..end]),
            Ok(false) => {}
            // The input may end in the middle of a tag or a character.
            Err(quick_xml::Error::Syntax(_)) if input.bytes.len() < "<![CDATA[".len() => return Ok(None),
            Err(_) if end == input.bytes.len() => return Ok(None),
            Err(error) => {
                return Err(Fault {
                    lines: count_ends(&input.bytes[..end]),
                    reason: format!("it is not XML: {error}"),
                });
            }
        }
        Ok(Some(step_over(input, end)))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        fields::read_all(frames, |text, fields| record::read(text, self, fields))
    }

    fn advice(&self) -> &'static str {
        "look for an unclosed tag or quote there, or set `element` to a smaller one"
    }
}

fn enter(open: &mut Vec<(String, Bindings)>, start: &BytesStart) -> Result<(), String> {
    let size = |(name, bindings): &(String, Bindings)| {
        name.len()
            + bindings.iter().map(|(prefix, namespace)| prefix.len() + namespace.len() + 1).sum::<usize>()
    };
    let element = (start.name().into_inner().to_owned(), bindings(start));
    if open.len() == DEPTH_MAX || open.iter().chain([&element]).map(size).sum::<usize>() > OPEN_BYTES_MAX {
        return Err(format!(
            "its elements are nested more than {DEPTH_MAX} deep, or their names exceed 64 KiB"
        ));
    }
    open.push(element);
    Ok(())
}
