//! A file system small enough to fill, in a mount namespace that ends with this process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use quayside_test_cluster::stdout_of;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

const INSIDE: &str = "QUAYSIDE_CHAOS_NAMESPACE";
pub const RESERVE_MIB: u64 = 128;

/// Starts this program again inside a namespace. Returns false if the system allows none.
pub fn enter_namespace() -> anyhow::Result<bool> {
    if std::env::var_os(INSIDE).is_some() {
        return Ok(true);
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.arg("--mount");
        command
    };
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        println!("This system allows no mount namespace, so a full disk is NOT tried.");
        return Ok(false);
    }
    Err(unshare()
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(INSIDE, "1")
        .exec()
        .into())
}

pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(path: &Path) -> anyhow::Result<SmallDisk> {
        fs::create_dir_all(path)?;
        stdout_of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1g", "chaos"]).arg(path));
        Ok(SmallDisk(path.to_owned()))
    }

    pub fn fill(&self, leave_mib: u64) -> anyhow::Result<()> {
        let filler = File::create(self.0.join("filler"))?;
        // The node writes meanwhile, so one step would not hit the mark.
        loop {
            let disk = statvfs(&self.0)?;
            let step = (disk.f_bavail * disk.f_frsize).saturating_sub(leave_mib << 20).min(16 << 20);
            if step == 0
                || fallocate(&filler, FallocateFlags::empty(), filler.metadata()?.len(), step).is_err()
            {
                return Ok(());
            }
        }
    }

    pub fn free(&self) -> anyhow::Result<()> {
        Ok(fs::remove_file(self.0.join("filler"))?)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}
