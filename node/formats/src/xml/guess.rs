//! Finds the element that a document repeats.

use std::collections::BTreeMap;

use quick_xml::events::Event;

use crate::fields::DEPTH_MAX;
use crate::records::excerpt;

/// All elements that have one path.
#[derive(Default)]
struct Kin {
    count: usize,
    has_attributes: bool,
    children: BTreeMap<String, usize>,
}

impl Kin {
    fn has_fields(&self) -> bool {
        self.has_attributes || !self.children.is_empty()
    }
}

/// Its path from the root, with any prefixes.
pub(super) fn repeating_element(head: &[u8]) -> Result<Vec<String>, String> {
    let kins = survey(head);
    let (mut path, mut index) = (Vec::new(), 0);
    // The first element below the root that has values of its own, and so may be the only record.
    let mut single: Option<Vec<String>> = None;
    loop {
        let children = || kins[index].children.iter().map(|(name, &child)| (name, child));
        let with_fields: Vec<_> = children().filter(|&(_, child)| kins[child].has_fields()).collect();
        let has_values = with_fields.len() < children().count();
        let mut repeating: Vec<_> = children().filter(|&(_, child)| kins[child].count > 1).collect();
        if repeating.iter().any(|&(_, child)| kins[child].has_fields()) || children().count() > 1 {
            repeating.retain(|&(_, child)| kins[child].has_fields());
        }
        if path.len() > 1
            && has_values
            && single.is_none()
            && (repeating.is_empty() || !with_fields.is_empty())
        {
            single = Some(path.clone());
        }
        let below = |name: &String| [&path[..], std::slice::from_ref(name)].concat();
        let candidates: Vec<Vec<String>> = match (&repeating[..], &with_fields[..]) {
            ([], [(name, child)]) => {
                (path, index) = (below(name), *child);
                continue;
            }
            ([], _) if single.is_some() || has_values || with_fields.is_empty() => {
                return Ok(single.unwrap_or(path));
            }
            ([], several) => several.iter().map(|(name, _)| below(name)).collect(),
            (repeating, _) => {
                single.into_iter().chain(repeating.iter().map(|(name, _)| below(name))).collect()
            }
        };
        return match <[_; 1]>::try_from(candidates) {
            Ok([only]) => Ok(only),
            Err(several) => {
                let paths: Vec<String> = several.iter().map(|path| path.join("/")).collect();
                Err(format!("set `element` to the one that is a record: {}", excerpt(&paths.join(", "), 300)))
            }
        };
    }
}

/// The first stands for the document itself.
fn survey(head: &[u8]) -> Vec<Kin> {
    let (mut kins, mut open) = (vec![Kin::default()], vec![0]);
    let mut parser = quick_xml::Reader::from_reader(head);
    while let (Ok(event), Some(&parent)) =
        (parser.read_event(), open.last().filter(|_| open.len() <= DEPTH_MAX))
    {
        match &event {
            Event::Start(start) | Event::Empty(start) => {
                let next = kins.len();
                let index =
                    *kins[parent].children.entry(start.name().into_inner().to_owned()).or_insert(next);
                kins.resize_with(next.max(index + 1), Kin::default);
                kins[index].count += 1;
                // The root counts as having fields even when it is empty.
                kins[index].has_attributes |= parent == 0 || start.attributes().next().is_some();
                open.extend(matches!(event, Event::Start(_)).then_some(index));
            }
            Event::End(_) => drop(open.pop()),
            Event::Eof => break,
            _ => {}
        }
    }
    kins
}
