//! Paces a publisher. Tokio's timers round to whole milliseconds, which would be counted as the broker's delay.

use std::io;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// When each message is due, whether or not it could be sent then.
#[derive(Clone, Copy)]
pub struct Schedule {
    start: Instant,
    period: Duration,
}

impl Schedule {
    pub fn due(&self, number: u64) -> Instant {
        self.start + self.period * number as u32
    }
}

pub struct Metronome {
    pub schedule: Schedule,
    /// A timerfd, which reads like a pipe.
    timer: Receiver,
}

impl Metronome {
    pub fn start(per_second: u32) -> anyhow::Result<Metronome> {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        // The schedule starts first, so that no tick comes before its message is due.
        let schedule = Schedule { start: Instant::now(), period: Duration::from_secs(1) / per_second };
        let period = schedule.period.try_into()?;
        timerfd_settime(
            &timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: period, it_value: period },
        )?;
        Ok(Metronome { schedule, timer: Receiver::from_owned_fd_unchecked(timer)? })
    }

    /// Returns once for all the ticks since the last call.
    pub async fn tick(&mut self) -> io::Result<()> {
        self.timer.read_u64().await.map(drop)
    }
}
