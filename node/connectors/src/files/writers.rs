//! Asks the kernel whether a file is open for writing: it grants a read lease only if it is not.

use std::fs::File;

use quayside_core::source::Writers;

/// Takes the file, because closing it is what ends the lease.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "the standard library has no call for leases")]
pub(super) fn of(file: File) -> Writers {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS, Lustre, GFS2, OCFS2 and GPFS, whose writers may be elsewhere.
    const SHARED: [u32; 12] = [
        0x6969, 0x517b, 0xff534d42, 0xfe534d42, 0x65735546, 0x01021997, 0x00c36400, 0x5346414f, 0x0bd00bd0,
        0x01161970, 0x7461636f, 0x47504653,
    ];

    let descriptor = file.as_raw_fd();
    // SAFETY: `statfs` is plain data for which zeros are valid, and the descriptor is open.
    let file_system = unsafe {
        let mut status: libc::statfs = std::mem::zeroed();
        (libc::fstatfs(descriptor, &mut status) == 0).then_some(status.f_type as u32)
    };
    if file_system.is_none_or(|magic| SHARED.contains(&magic)) {
        return Writers::Unknown;
    }
    // A writer that comes during the lease raises a signal. The usual SIGIO would end this process, while
    // SIGURG is ignored.
    // SAFETY: both commands take an integer, and the descriptor is open.
    let leased = unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    match std::io::Error::last_os_error().raw_os_error() {
        _ if leased => Writers::None,
        Some(libc::EAGAIN) => Writers::Some,
        _ => Writers::Unknown,
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn of(_: File) -> Writers {
    Writers::Unknown
}
