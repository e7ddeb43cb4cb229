//! Refuses by seccomp what an older Landlock does not control.

use std::collections::BTreeMap;

use anyhow::Result;
use landlock::ABI;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

/// With this bit in its number, a call on x86-64 goes to another table, which no rule would match.
#[cfg(target_arch = "x86_64")]
const X32: i64 = 0x4000_0000;

fn when(argument: u8, comparison: SeccompCmpOp, value: i32) -> Result<Vec<SeccompRule>> {
    let condition =
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?;
    Ok(vec![SeccompRule::new(vec![condition])?])
}

/// Installs the filter. It cannot read a socket's path, so no Unix socket can be made but a
/// connected pair.
pub fn make_up_for(abi: ABI) -> Result<()> {
    const SOCKET_TYPE: u64 = 0xf;
    let mut refused = BTreeMap::from([
        (libc::SYS_socket, when(0, Eq, libc::AF_UNIX)?),
        (
            libc::SYS_socketpair,
            when(1, MaskedEq(SOCKET_TYPE), libc::SOCK_DGRAM)?,
        ),
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if abi < ABI::V3 {
        let truncates = |flags| {
            when(
                flags,
                MaskedEq((libc::O_ACCMODE | libc::O_TRUNC) as u64),
                libc::O_TRUNC,
            )
        };
        refused.insert(libc::SYS_truncate, Vec::new());
        refused.insert(libc::SYS_openat2, Vec::new());
        refused.insert(libc::SYS_openat, truncates(2)?);
        #[cfg(target_arch = "x86_64")]
        refused.insert(libc::SYS_open, truncates(1)?);
    }

    #[cfg(target_arch = "x86_64")]
    refused.extend(
        refused
            .clone()
            .into_iter()
            .map(|(call, rules)| (call | X32, rules)),
    );

    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
