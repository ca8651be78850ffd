use crate::MS;

/// 2027-01-01.
const EPOCH_MS: u64 = 1_798_761_600_000;

/// One node's clocks.
pub struct Clock {
    /// The true time and this clock's, when its speed last changed.
    base_us: (u64, u64),
    speed_percent: u64,
    pub jump_ms: i64,
}

impl Clock {
    pub fn starting_at(own_us: u64) -> Clock {
        Clock { base_us: (0, own_us), speed_percent: 100, jump_ms: 0 }
    }

    fn own_us(&self, true_us: u64) -> u64 {
        self.base_us.1 + (true_us - self.base_us.0) * self.speed_percent / 100
    }

    pub fn set_speed(&mut self, percent: u64, true_us: u64) {
        self.base_us = (true_us, self.own_us(true_us));
        self.speed_percent = percent;
    }

    pub fn now_ms(&self, true_us: u64) -> u64 {
        self.own_us(true_us) / MS
    }

    pub fn unix_ms(&self, true_us: u64) -> u64 {
        (EPOCH_MS + true_us / MS).saturating_add_signed(self.jump_ms)
    }

    /// The true time at which this clock will show `deadline_ms`.
    pub fn true_us(&self, deadline_ms: u64) -> u64 {
        self.base_us.0
            + ((deadline_ms * MS).saturating_sub(self.base_us.1) * 100).div_ceil(self.speed_percent)
    }
}
