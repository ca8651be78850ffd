//! Which queues a message goes to.

use std::collections::BTreeSet;
use std::sync::Arc;

use quayside_protocol::internal::QueueRecord;

use super::Catalog;
use super::wiring::{Link, Target, Wiring};
use crate::envelope::Headers;

/// How a binding of a headers exchange is matched.
pub(super) struct Match {
    any: bool,
    with_x: bool,
}

impl Match {
    pub fn of(arguments: &Headers) -> Option<Match> {
        let (any, with_x) = match arguments.get("x-match").map(String::as_str) {
            None | Some("\"all\"") => (false, false),
            Some("\"any\"") => (true, false),
            Some("\"all-with-x\"") => (false, true),
            Some("\"any-with-x\"") => (true, true),
            Some(_) => return None,
        };
        Some(Match { any, with_x })
    }

    /// An argument with no value asks only that the header be there.
    fn holds(self, arguments: &Headers, headers: &Headers) -> bool {
        let wanted = arguments
            .iter()
            .filter(|(name, _)| *name != "x-match" && (self.with_x || !name.starts_with("x-")));
        let mut found =
            wanted.map(|(name, value)| headers.get(name).is_some_and(|its| its == value || value == "null"));
        if self.any { found.any(|found| found) } else { found.all(|found| found) }
    }
}

impl Wiring {
    fn with_key<'a>(&'a self, source: &'a str, key: &str) -> impl Iterator<Item = &'a Arc<Link>> {
        self.links_from(source, key).take_while(move |link| link.key == key)
    }

    /// The bindings are sorted by pattern, so they can be walked as a trie, and the work does not grow with their number.
    fn by_topic<'a>(&'a self, source: &'a str, key: &str) -> Vec<&'a Arc<Link>> {
        let words: Vec<_> = key.split('.').filter(|_| !key.is_empty()).collect();
        let mut found: Vec<_> = self.with_key(source, "").filter(|_| words.is_empty()).collect();
        // Each is the start of a pattern, and how many of the words it has matched.
        let (mut open, mut seen) = (vec![(String::new(), 0)], BTreeSet::new());
        while let Some((start, matched)) = open.pop() {
            let single = words.get(matched).into_iter().flat_map(|&word| [word, "*"]);
            let steps =
                single.map(|word| (word, matched + 1..=matched + 1)).chain([("#", matched..=words.len())]);
            for (word, ends) in steps {
                let (pattern, longer) = (format!("{start}{word}"), format!("{start}{word}."));
                if ends.contains(&words.len()) {
                    found.extend(self.with_key(source, &pattern));
                }
                if self.links_from(source, &longer).next().is_some_and(|link| link.key.starts_with(&longer)) {
                    open.extend(
                        ends.map(|end| (longer.clone(), end)).filter(|state| seen.insert(state.clone())),
                    );
                }
            }
        }
        found
    }
}

impl Catalog {
    /// Each queue once. `headers` is called only if they matter. Streams' queues take nothing from outside.
    pub fn route(
        &self,
        env: &str,
        exchange: &str,
        keys: &[&str],
        headers: &mut dyn FnMut() -> Headers,
    ) -> Vec<&Arc<QueueRecord>> {
        let (wiring, mut read) = (self.wiring(env), None);
        let (mut open, mut seen, mut queues) = (vec![exchange], BTreeSet::from([exchange]), BTreeSet::new());
        while let Some(name) = open.pop() {
            let Some(exchange) = wiring.exchange(name) else {
                queues.extend(keys.iter().filter(|_| name.is_empty()));
                continue;
            };
            let all = wiring.links_from(name, "");
            let links: Vec<_> = match exchange.r#type.as_str() {
                "direct" => keys.iter().flat_map(|key| wiring.with_key(name, key)).collect(),
                "topic" => keys.iter().flat_map(|key| wiring.by_topic(name, key)).collect(),
                "headers" => {
                    let headers = read.get_or_insert_with(&mut *headers);
                    all.filter(|link| {
                        Match::of(&link.arguments).is_some_and(|it| it.holds(&link.arguments, headers))
                    })
                    .collect()
                }
                _ => all.collect(),
            };
            if links.is_empty() && !exchange.alternate.is_empty() && seen.insert(&exchange.alternate) {
                open.push(&exchange.alternate);
            }
            for link in links {
                match &link.target {
                    Target::Exchange(next) => open.extend(seen.insert(next).then_some(next.as_str())),
                    Target::Queue(queue) => drop(queues.insert(queue.as_str())),
                }
            }
        }
        queues
            .into_iter()
            .filter_map(|name| self.queue(env, name))
            .filter(|queue| queue.stream.is_none())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use quayside_protocol::internal::wire::Change;
    use quayside_protocol::v1::Binding;
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::seq::IndexedRandom;

    use super::*;

    fn matches(pattern: &[&str], words: &[&str]) -> bool {
        match pattern {
            [] => words.is_empty(),
            ["#", rest @ ..] => (0..=words.len()).any(|skipped| matches(rest, &words[skipped..])),
            [first, rest @ ..] => {
                words.first().is_some_and(|word| word == first || *first == "*") && matches(rest, &words[1..])
            }
        }
    }

    #[test]
    fn the_walk_finds_the_same_topics_as_trying_each_pattern() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(5);
        let mut draw = |choices: &[&'static str], length| -> Vec<_> {
            (0..length).map(|_| *choices.choose(&mut rng).unwrap()).collect()
        };
        let patterns: BTreeSet<_> = (0..300).map(|n| draw(&["a", "ab", "a-", "*", "#"], n % 5)).collect();
        let mut wiring = Wiring::default();
        for pattern in &patterns {
            let (exchange, queue) = ("amq.topic".into(), "q".into());
            let binding = Binding { exchange, queue, routing_key: pattern.join("."), ..Binding::default() };
            wiring.change(Change::Bind(binding), |_| true).unwrap();
        }
        for length in 0..300 {
            let words = draw(&["a", "ab", "a-", "b"], length % 6);
            let found: BTreeSet<_> =
                wiring.by_topic("amq.topic", &words.join(".")).iter().map(|link| link.key.clone()).collect();
            let expected = patterns.iter().filter(|pattern| matches(pattern, &words)).map(|it| it.join("."));
            assert_eq!(found, expected.collect(), "{words:?}");
        }
    }
}
