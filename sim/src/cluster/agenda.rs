use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// All that is yet to happen, in the order of its time and then of its arrival here.
pub struct Agenda<T> {
    now_us: u64,
    added: u64,
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    /// Apart from the heap, as they are large.
    items: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Agenda<T> {
    pub fn new() -> Agenda<T> {
        Agenda { now_us: 0, added: 0, order: BinaryHeap::new(), items: Vec::new(), vacant: Vec::new() }
    }

    pub fn now_us(&self) -> u64 {
        self.now_us
    }

    pub fn after(&mut self, delay_us: u64, item: T) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.items.push(None);
            self.items.len() - 1
        });
        self.items[place] = Some(item);
        self.added += 1;
        self.order.push(Reverse((self.now_us + delay_us, self.added, place)));
    }

    /// Moves the time on to the next item.
    pub fn pop(&mut self) -> Option<T> {
        let Reverse((at_us, _, place)) = self.order.pop()?;
        self.now_us = at_us;
        self.vacant.push(place);
        self.items[place].take()
    }
}
