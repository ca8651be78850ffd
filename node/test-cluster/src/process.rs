use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

/// Unlike a process id, this can never come to mean another process.
pub struct Process {
    pub id: u32,
    handle: OwnedFd,
}

impl Process {
    pub fn open(id: u32) -> Process {
        let pid = Pid::from_raw(id as i32).expect("a process id");
        Process { id, handle: pidfd_open(pid, PidfdFlags::empty()).expect("the process exists") }
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.handle, signal);
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Returns once the process has let go of its files and ports.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        crate::wait_for("a killed process to end", || self.has_ended().then_some(()));
    }
}

/// In user and kernel mode together.
pub fn cpu_seconds(id: u32) -> Option<f64> {
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).ok()?.flatten();
    let counts = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    Some(counts.filter_map(|counts| counts.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9)
}

/// The most memory that a running process has held.
pub fn peak_mib(id: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? >> 10)
}
