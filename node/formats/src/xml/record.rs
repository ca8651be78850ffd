//! Gives each attribute and each element of a record a column, named by the way to it.

use std::collections::BTreeMap;

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use super::{Shape, local_name};
use crate::column::fold_name;
use crate::fields::{DEPTH_MAX, Fields, SEPARATOR};
use crate::records::excerpt;

/// An element, or an attribute.
#[derive(Default)]
struct Node {
    /// With its prefix.
    name: String,
    text: String,
    children: Vec<Node>,
}

pub(super) fn read(record: &str, shape: &Shape, fields: &mut Fields) -> Result<(), String> {
    let root = parse(record).map_err(|problem| format!("it is not XML: {problem}"))?;
    if shape.elements.len() > 1 {
        fields.set("element", local_name(&root.name))?;
    }
    if !root.text().is_empty() {
        fields.set(local_name(&root.name), root.text())?;
    }
    root.flatten(&mut String::new(), &shape.lists, fields)
}

fn parse(record: &str) -> Result<Node, Box<dyn std::error::Error>> {
    let mut parser = quick_xml::Reader::from_str(record);
    parser.config_mut().expand_empty_elements = true;
    let mut open: Vec<Node> = Vec::new();
    loop {
        match (parser.read_event()?, open.last_mut()) {
            (Event::Start(start), _) => {
                if open.len() == DEPTH_MAX {
                    return Err(format!("it is nested more than {DEPTH_MAX} deep").into());
                }
                open.push(Node::new(&start)?);
            }
            (Event::End(_), _) => {
                let node = open.pop().ok_or("an end tag comes first")?;
                let Some(parent) = open.last_mut() else { return Ok(node) };
                parent.children.push(node);
            }
            (Event::Text(text), Some(node)) => node.text.push_str(&text.xml10_content()),
            (Event::CData(text), Some(node)) => node.text.push_str(&text.xml10_content()),
            (Event::GeneralRef(reference), Some(node)) => match reference.resolve_char_ref()? {
                Some(character) => node.text.push(character),
                None => node.text.push_str(resolve_xml_entity(&reference).ok_or_else(|| {
                    format!(
                        "the entity &{}; is none of XML's own, and no other is expanded",
                        excerpt(&reference, 40)
                    )
                })?),
            },
            (Event::Eof, _) => return Err("an element is not closed".into()),
            _ => {}
        }
    }
}

impl Node {
    fn new(start: &BytesStart) -> Result<Node, quick_xml::Error> {
        let mut node = Node { name: start.name().into_inner().to_owned(), ..Node::default() };
        // The library's check for repeated names takes quadratic time. They make a list, as elements do.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute?;
            let name = attribute.key.into_inner();
            if attribute.key.as_namespace_binding().is_none() && !name.ends_with(":nil") {
                let text = attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned();
                node.children.push(Node { name: name.to_owned(), text, children: Vec::new() });
            }
        }
        Ok(node)
    }

    fn text(&self) -> &str {
        self.text.trim_ascii()
    }

    /// The children by name, in the order in which the names first come. A prefix is part of a name only where
    /// it tells two apart.
    fn groups(&self) -> Vec<(String, Vec<&Node>)> {
        let (mut groups, mut places) = (Vec::<Vec<&Node>>::new(), BTreeMap::new());
        let mut spellings: BTreeMap<&str, usize> = BTreeMap::new();
        for child in &self.children {
            let place = *places.entry(child.name.as_str()).or_insert(groups.len());
            if place == groups.len() {
                groups.push(Vec::new());
                *spellings.entry(local_name(&child.name)).or_default() += 1;
            }
            groups[place].push(child);
        }
        let name = |name: &str| match spellings[local_name(name)] {
            1 => local_name(name).to_owned(),
            _ => name.replace(':', "_"),
        };
        groups.into_iter().map(|nodes| (name(&nodes[0].name), nodes)).collect()
    }

    fn flatten(&self, column: &mut String, lists: &[String], fields: &mut Fields) -> Result<(), String> {
        let stem = column.len();
        for (name, nodes) in self.groups() {
            column.truncate(stem);
            column.push_str(&name);
            match nodes[..] {
                [only] if lists.is_empty() || !lists.contains(&fold_name(column)) => {
                    if only.children.is_empty() || !only.text().is_empty() {
                        fields.set(column, only.text())?;
                    }
                    column.push(SEPARATOR);
                    only.flatten(column, lists, fields)?;
                }
                _ => fields.set(column, &json_array(&nodes))?.holds_json = true,
            }
        }
        Ok(())
    }

    fn to_json(&self) -> String {
        let string = |text: &str| serde_json::Value::from(text).to_string();
        if self.children.is_empty() {
            return string(self.text());
        }
        let member = |(name, nodes): (String, Vec<&Node>)| match nodes[..] {
            [only] => format!("{}:{}", string(&name), only.to_json()),
            _ => format!("{}:{}", string(&name), json_array(&nodes)),
        };
        let text = (!self.text().is_empty()).then(|| format!("\"#text\":{}", string(self.text())));
        format!("{{{}}}", self.groups().into_iter().map(member).chain(text).collect::<Vec<_>>().join(","))
    }
}

fn json_array(nodes: &[&Node]) -> String {
    format!("[{}]", nodes.iter().map(|node| node.to_json()).collect::<Vec<_>>().join(","))
}
