//! The versions of each stream's rule file. The present one is also among its parser's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_protocol::RULES_KEY;
use quayside_protocol::internal::{QueueRecord, Reason, Refusal};
use quayside_protocol::v1::{SetRulesRequest, StreamSpec};

use super::Catalog;
use crate::{GroupId, refusal};

const VERSIONS_KEPT: usize = 20;

/// An empty text takes the rules away.
pub fn put_rules(spec: &mut StreamSpec, text: String) {
    let settings = &mut spec.parser.get_or_insert_default().settings;
    settings.remove(RULES_KEY);
    settings.extend((!text.is_empty()).then(|| (RULES_KEY.to_owned(), text)));
}

impl Catalog {
    /// The texts that are kept, by version.
    pub fn rule_files(&self, group: GroupId) -> &BTreeMap<u64, String> {
        static NONE: BTreeMap<u64, String> = BTreeMap::new();
        self.rules.get(&group).map_or(&NONE, |versions| &versions.texts)
    }

    /// 0 for a stream that never had rules.
    pub fn rules_version(&self, group: GroupId) -> u64 {
        self.rule_files(group).keys().next_back().copied().unwrap_or(0)
    }

    /// The revision rises only if the text changes.
    pub(super) fn set_rules(&mut self, request: SetRulesRequest) -> Result<(), Refusal> {
        let missing = || refusal(Reason::NotFound, format!("there is no stream {:?}", request.stream));
        let mut queue = QueueRecord::clone(self.queue(&request.env, &request.stream).ok_or_else(missing)?);
        let version = self.rules_version(queue.group);
        if request.expected_version.is_some_and(|expected| expected != version) {
            let message = format!("the rules were changed meanwhile, and are at version {version}");
            return Err(refusal(Reason::Outdated, message));
        }
        put_rules(queue.stream.as_mut().and_then(|it| it.spec.as_mut()).ok_or_else(missing)?, request.text);
        if self.keep_rules(&queue) {
            self.put(queue);
            self.revision += 1;
        }
        Ok(())
    }

    /// Returns whether the stream's rules make a new version.
    pub(super) fn keep_rules(&mut self, queue: &QueueRecord) -> bool {
        let parser = queue.stream.as_ref().and_then(|stream| stream.spec.as_ref()?.parser.as_ref());
        let text = parser.and_then(|parser| parser.settings.get(RULES_KEY)).map_or("", String::as_str);
        if text == self.rule_files(queue.group).values().next_back().map_or("", String::as_str) {
            return false;
        }
        let version = self.rules_version(queue.group) + 1;
        let texts = &mut Arc::make_mut(self.rules.entry(queue.group).or_default()).texts;
        texts.insert(version, text.to_owned());
        if texts.len() > VERSIONS_KEPT {
            texts.pop_first();
        }
        true
    }
}
