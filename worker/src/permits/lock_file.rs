//! A machine's permit as the lock on an empty file in `/tmp`, which all users share.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, fchmod, open};

fn path(name: &str) -> String {
    format!(
        "/tmp/laneway-permit-{:016x}",
        xxhash_rust::xxh3::xxh3_64(name.as_bytes())
    )
}

/// Fails with `AddrInUse` while another process has the permit.
pub fn take(name: &str) -> io::Result<OwnedFd> {
    // To read a file is enough to lock it, so it need not be this user's.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let readable = Mode::RUSR | Mode::RGRP | Mode::ROTH;
    let made = open(path(name), flags | OFlags::CREATE | OFlags::EXCL, readable)
        .inspect(|it| _ = fchmod(it, readable));
    let file = File::from(made.or_else(|_| open(path(name), flags, Mode::empty()))?);
    match file.try_lock() {
        Ok(()) => Ok(file.into()),
        Err(TryLockError::WouldBlock) => Err(io::ErrorKind::AddrInUse.into()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permit_has_one_holder_at_a_time() {
        let names = [(); 2].map(|()| laneway_runtime::system::random_uid());
        let [first, _other] = names.each_ref().map(|name| take(name).unwrap());
        assert_eq!(
            take(&names[0]).unwrap_err().kind(),
            io::ErrorKind::AddrInUse
        );
        // Closing the file would not be enough while another test's child is between fork and exec.
        File::from(first).unlock().unwrap();
        take(&names[0]).unwrap();
        names
            .iter()
            .for_each(|name| std::fs::remove_file(path(name)).unwrap());
    }
}
