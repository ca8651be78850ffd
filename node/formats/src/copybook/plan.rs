//! The steps that read one kind of record, and the columns that they fill.

use std::collections::BTreeMap;

use super::picture::{Field, Form};
use super::syntax::{Item, overlay_bytes};
use crate::column::{Column, Kind, fold_name};
use crate::inference::unique_names;

/// How often a record's bytes may be read on average, which keeps a batch's cells in proportion to it.
const VIEWS_MAX: usize = 64;

pub(super) enum Node {
    Skip(usize),
    Value {
        name: String,
        field: Field,
        /// Where its value is kept, if it counts the occurrences of a later item.
        counter: Option<usize>,
        /// It is in one of several views of the same bytes, and so need not be a number, or be there at all.
        doubtful: bool,
    },
    Overlay {
        views: Vec<Vec<Node>>,
        bytes: usize,
    },
    List {
        name: String,
        /// Whether its occurrences are groups.
        has_objects: bool,
        body: Vec<Node>,
        bytes_each: usize,
        max: usize,
        counter: Option<usize>,
    },
}

pub(super) struct Plan {
    pub nodes: Vec<Node>,
    pub columns: Vec<Column>,
    pub counters: usize,
}

impl Plan {
    /// Of items that redefine each other, only a `chosen` one is read. Where none is chosen, all are.
    pub fn new(root: &Item, chosen: &[String]) -> Result<Plan, String> {
        if let Some(name) = chosen.iter().find(|name| !root.has(&|item| item.is_named(name))) {
            return Err(format!("it has no item {name}"));
        }
        let mut planner = Planner { root, chosen, counters: Vec::new() };
        let mut scope = Vec::new();
        let mut nodes = planner.group(root, false, &mut scope)?;
        if bytes_read(&nodes) > VIEWS_MAX * root.bytes {
            return Err(format!("it redefines its bytes more than {VIEWS_MAX} times; set `select`"));
        }
        let names = name_all(&mut nodes, &scope);
        let column = |(name, member): (&String, &Member)| Column {
            holds_json: member.is_list,
            ..Column::typed(name, member.kind)
        };
        Ok(Plan {
            columns: names.iter().zip(&scope).map(column).collect(),
            nodes,
            counters: planner.counters.len(),
        })
    }
}

fn bytes_read(nodes: &[Node]) -> usize {
    let of_node = |node: &Node| match node {
        Node::Skip(_) => 0,
        Node::Value { field, .. } => field.bytes,
        Node::Overlay { views, .. } => views.iter().map(|view| bytes_read(view)).sum(),
        Node::List { body, max, .. } => max * bytes_read(body),
    };
    nodes.iter().map(of_node).sum()
}

/// A column of the row, or a member of a list's objects.
struct Member {
    name: String,
    group: Option<String>,
    kind: Kind,
    is_list: bool,
}

struct Planner<'a> {
    root: &'a Item,
    chosen: &'a [String],
    counters: Vec<&'a Item>,
}

impl<'a> Planner<'a> {
    fn group(
        &mut self,
        group: &'a Item,
        doubtful: bool,
        scope: &mut Vec<Member>,
    ) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        for all in group.overlays() {
            let is_chosen = |item: &Item| self.chosen.iter().any(|name| item.is_named(name));
            let mut views: Vec<&Item> = all.iter().filter(|view| view.has(&is_chosen)).collect();
            let are_records = std::ptr::eq(group, self.root) && all[0].redefines;
            if views.is_empty() {
                views = all.iter().collect();
            }
            if are_records && views.len() > 1 {
                let names: Vec<&str> = all.iter().filter_map(|record| record.name.as_deref()).collect();
                return Err(format!(
                    "it has the records {}; the settings `select` and `when.VALUE` choose",
                    names.join(", ")
                ));
            }
            let doubtful = doubtful || views.len() > 1;
            let views = views.into_iter().map(|view| self.item(view, group, doubtful, scope));
            let views = views.collect::<Result<Vec<_>, _>>()?;
            if all.len() == 1 || are_records {
                nodes.extend(views.into_iter().flatten());
            } else {
                nodes.push(Node::Overlay { views, bytes: overlay_bytes(all) });
            }
        }
        Ok(nodes)
    }

    fn item(
        &mut self,
        item: &'a Item,
        group: &Item,
        doubtful: bool,
        scope: &mut Vec<Member>,
    ) -> Result<Vec<Node>, String> {
        let name = item.name.as_deref().unwrap_or("FILLER").replace('-', "_");
        let mut member =
            Member { name, group: group.name.clone(), kind: Kind::Text, is_list: item.occurs.is_some() };
        let counter = item.occurs.as_ref().and_then(|occurs| occurs.depends_on.as_ref()).map(|name| {
            let found = self.counters.iter().rposition(|counter| counter.is_named(name));
            found.ok_or(format!(
                "line {}: it depends on {name}, which is no whole number before it",
                item.line
            ))
        });
        let counter = counter.transpose()?;
        if item.name.is_none() && item.field.is_some() && counter.is_none() {
            return Ok(vec![Node::Skip(item.total_bytes())]);
        }
        let mut inner_scope = Vec::new();
        let mut body = match item.field {
            Some(field) => vec![self.value(item, field, doubtful, &member.name)],
            None if item.occurs.is_some() => self.group(item, doubtful, &mut inner_scope)?,
            None => return self.group(item, doubtful, scope),
        };
        let Some(occurs) = &item.occurs else {
            member.kind = item.field.map_or(Kind::Text, |field| field.kind());
            scope.push(member);
            return Ok(body);
        };
        name_all(&mut body, &inner_scope);
        scope.push(member);
        let has_objects = item.field.is_none();
        Ok(vec![Node::List {
            name: String::new(),
            has_objects,
            body,
            bytes_each: item.bytes,
            max: occurs.max,
            counter,
        }])
    }

    fn value(&mut self, item: &'a Item, field: Field, doubtful: bool, name: &str) -> Node {
        let depends_on_it = |other: &Item| {
            other
                .occurs
                .as_ref()
                .and_then(|occurs| occurs.depends_on.as_ref())
                .is_some_and(|name| item.is_named(name))
        };
        let counts = !matches!(field.form, Form::Text | Form::Float)
            && field.scale == 0
            && self.root.has(&depends_on_it);
        self.counters.extend(counts.then_some(item));
        Node::Value {
            name: name.to_owned(),
            field,
            counter: counts.then(|| self.counters.len() - 1),
            doubtful,
        }
    }
}

/// Gives the nodes of a scope their names. One that several have is preceded by its group's.
fn name_all(nodes: &mut [Node], scope: &[Member]) -> Vec<String> {
    fn assign<'a>(nodes: &mut [Node], names: &mut impl Iterator<Item = &'a String>) {
        for node in nodes {
            match node {
                Node::Skip(_) => {}
                Node::Overlay { views, .. } => views.iter_mut().for_each(|view| assign(view, names)),
                Node::Value { name, .. } | Node::List { name, .. } => {
                    names.next().into_iter().for_each(|it| name.clone_from(it))
                }
            }
        }
    }
    let mut uses = BTreeMap::<String, usize>::new();
    scope.iter().for_each(|member| *uses.entry(fold_name(&member.name)).or_default() += 1);
    let qualified =
        |member: &Member| match member.group.as_ref().filter(|_| uses[&fold_name(&member.name)] > 1) {
            Some(group) => format!("{}_{}", group.replace('-', "_"), member.name),
            None => member.name.clone(),
        };
    let names = unique_names(&scope.iter().map(qualified).collect::<Vec<_>>());
    assign(nodes, &mut names.iter());
    names
}

/// The offset of the first field of this name, unless a list holds it or one of varying size comes before it.
pub(super) fn locate(group: &Item, name: &str) -> Option<(usize, Field)> {
    let mut offset = 0;
    for views in group.overlays() {
        let inside = |view: &Item| match view.field {
            Some(field) => view.is_named(name).then_some((0, field)),
            None => locate(view, name),
        };
        if let Some((start, field)) = views.iter().filter(|view| view.occurs.is_none()).find_map(inside) {
            return Some((offset + start, field));
        }
        if views.iter().any(|view| view.has(&varies)) {
            return None;
        }
        offset += overlay_bytes(views);
    }
    None
}

pub(super) fn varies(item: &Item) -> bool {
    item.occurs.as_ref().is_some_and(|occurs| occurs.depends_on.is_some())
}
