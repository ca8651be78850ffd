//! The unconfirmed messages of one publisher. Confirms may come in any order.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::ensure;

use super::client::Confirm;

#[derive(Default)]
pub struct Window {
    first: u64,
    /// From message `first` on: when each was due, or `None` once it is confirmed.
    due: VecDeque<Option<Instant>>,
    pub unconfirmed: usize,
}

impl Window {
    pub fn push(&mut self, due: Instant) {
        self.due.push_back(Some(due));
        self.unconfirmed += 1;
    }

    pub fn confirm(
        &mut self,
        confirm: Confirm,
        mut each: impl FnMut(Instant) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (Confirm::One(number) | Confirm::UpTo(number)) = confirm;
        let last = number.wrapping_sub(self.first) as usize;
        ensure!(
            matches!(self.due.get(last), Some(Some(_))),
            "message {number} is confirmed twice, or unsent"
        );
        let from = if matches!(confirm, Confirm::One(_)) { last } else { 0 };
        for due in self.due.range_mut(from..=last).filter_map(Option::take) {
            self.unconfirmed -= 1;
            each(due)?;
        }
        while self.due.pop_front_if(|due| due.is_none()).is_some() {
            self.first += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_counts_each_confirm_once_in_any_order() {
        let mut window = Window::default();
        (0..5).for_each(|_| window.push(Instant::now()));
        let mut left_after = |confirm| window.confirm(confirm, |_| Ok(())).ok().map(|()| window.unconfirmed);
        assert_eq!(left_after(Confirm::One(1)), Some(4));
        assert_eq!(left_after(Confirm::One(1)), None);
        assert_eq!(left_after(Confirm::UpTo(3)), Some(1));
        assert_eq!(left_after(Confirm::One(0)), None);
        assert_eq!(left_after(Confirm::UpTo(5)), None);
        assert_eq!(left_after(Confirm::One(4)), Some(0));
    }
}
