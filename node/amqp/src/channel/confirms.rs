//! Publisher confirms. A message is confirmed once each of its queues has committed it, however slow another
//! message's queue may be.

use std::collections::BTreeMap;

use quayside_protocol::internal::Range;
use rangemap::RangeSet;

use crate::codec::Method;
use crate::output::Output;

#[derive(Default)]
pub(super) struct Confirms {
    last_tag: u64,
    /// The unconfirmed ones up to `noted`. All after that are unconfirmed too, and join these in one step.
    open: RangeSet<u64>,
    noted: u64,
    /// Of those with several queues: how many have yet to answer, and whether all so far have taken it.
    shared: BTreeMap<u64, (usize, bool)>,
}

impl Confirms {
    /// Returns the tag of the next message, which goes to this many queues.
    pub fn begin(&mut self, queues: usize, channel: u16, output: &mut Output) -> u64 {
        self.last_tag += 1;
        match queues {
            0 => self.answer(self.last_tag..self.last_tag + 1, true, channel, output),
            1 => {}
            _ => drop(self.shared.insert(self.last_tag, (queues, true))),
        }
        self.last_tag
    }

    /// One queue has taken these messages, or refused them.
    pub fn end(&mut self, tags: &[Range], taken: bool, channel: u16, output: &mut Output) {
        for &Range { start, end } in tags {
            // The run that is finished, and has the same answer.
            let mut from = start;
            let mut exceptions = Vec::new();
            let finished = self.shared.extract_if(start..end, |&tag, (waiting, all_took)| {
                (*waiting, *all_took) = (*waiting - 1, *all_took && taken);
                if *waiting > 0 || *all_took != taken {
                    exceptions.push((tag, *waiting == 0));
                }
                *waiting == 0
            });
            finished.for_each(drop);
            for (tag, was_refused_elsewhere) in exceptions {
                self.answer(std::mem::replace(&mut from, tag + 1)..tag, taken, channel, output);
                if was_refused_elsewhere {
                    self.answer(tag..tag + 1, false, channel, output);
                }
            }
            self.answer(from..end, taken, channel, output);
        }
    }

    fn answer(&mut self, tags: std::ops::Range<u64>, taken: bool, channel: u16, output: &mut Output) {
        if tags.is_empty() {
            return;
        }
        if self.noted < self.last_tag {
            self.open.insert(std::mem::replace(&mut self.noted, self.last_tag) + 1..self.last_tag + 1);
        }
        let multiple =
            tags.end - tags.start > 1 && self.open.first().is_some_and(|first| first.start == tags.start);
        self.open.remove(tags.clone());
        for delivery_tag in if multiple { tags.end - 1..tags.end } else { tags } {
            let answer = match taken {
                true => Method::BasicAck { delivery_tag, multiple },
                false => Method::BasicNack { delivery_tag, multiple, requeue: false },
            };
            output.method(channel, &answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use quayside_core::router::add_number;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::codec::Frame;

    #[test]
    fn each_message_is_answered_once_when_its_last_queue_has_and_nacked_if_any_refused() {
        for seed in 0..300 {
            let (mut rng, mut confirms) = (Xoshiro256PlusPlus::seed_from_u64(seed), Confirms::default());
            let (mut output, mut batches) = (Output::default(), [const { Vec::new() }; 3]);
            // By tag: the queues that have yet to answer, and whether all so far have taken it.
            let mut open = BTreeMap::new();
            for step in 0..200 {
                let queue = if step < 197 { rng.random_range(0..12) } else { step - 197 };
                if let Some(batch) = batches.get_mut(queue) {
                    let (tags, taken): (Vec<Range>, _) = (std::mem::take(batch), rng.random_ratio(3, 4));
                    confirms.end(&tags, taken, 1, &mut output);
                    for tag in tags.iter().flat_map(|tags| tags.start..tags.end) {
                        open.entry(tag).and_modify(|it: &mut (usize, bool)| *it = (it.0 - 1, it.1 && taken));
                    }
                } else {
                    let targets: Vec<_> = (0..3).filter(|&queue| rng.random_ratio(3 - queue, 4)).collect();
                    let tag = confirms.begin(targets.len(), 1, &mut output);
                    targets.iter().for_each(|&queue| add_number(&mut batches[queue as usize], tag));
                    open.insert(tag, (targets.len(), true));
                }
                while let Some(Frame::Method(_, method)) = Frame::decode(&mut output.tail, 0).unwrap() {
                    let (Method::BasicAck { delivery_tag: last, multiple }
                    | Method::BasicNack { delivery_tag: last, multiple, .. }) = method
                    else {
                        panic!("{method:?}")
                    };
                    assert!(open.contains_key(&last), "seed {seed}");
                    for (_, state) in open.extract_if(if multiple { 0 } else { last }..=last, |_, _| true) {
                        assert_eq!(state, (0, matches!(method, Method::BasicAck { .. })), "seed {seed}");
                    }
                }
                assert!(open.values().all(|&(waiting, _)| waiting > 0), "seed {seed}");
            }
            assert!(open.is_empty() && confirms.shared.is_empty());
        }
    }
}
