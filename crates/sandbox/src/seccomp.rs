//! Forbids the system calls that would undo the sandbox, or that Landlock does not cover.

use std::collections::BTreeMap;
use std::io;

use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, Gt, Lt, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

use crate::Sandbox;

/// These are not in `libc` yet. They are the same on every architecture.
const SYS_OPEN_TREE_ATTR: c_long = 467;
const UNSHARE_EMPTY_MNTNS: i32 = 0x0010_0000;
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;

/// The bit that gives a call its second number on x86-64. Those numbers are refused outright.
const X32_BIT: c_long = 0x4000_0000;

/// The processes that a server must not signal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parents {
    pub gateway: i32,
    pub gateway_group: i32,
    /// The launcher leads its own process group.
    pub launcher: i32,
}

/// Compares the low 32 bits of the argument at an index with a value.
type Condition = (u8, SeccompCmpOp, i32);

/// The calls to refuse. A call is refused if all the conditions of one of its entries hold.
#[derive(Default)]
struct Refusals(Vec<(c_long, Vec<Condition>)>);

impl Refusals {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, conditions: &[Condition]) {
        self.0.push((call, conditions.to_vec()));
    }

    fn enforce(self, errno: i32) -> Result<(), seccompiler::Error> {
        let mut calls = BTreeMap::<i64, Vec<SeccompRule>>::new();
        for (call, conditions) in self.0 {
            let compare = |(index, operator, value): Condition| {
                let value = value.cast_unsigned().into();
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value)
            };
            let conditions = conditions.into_iter().map(compare).collect::<Result<Vec<_>, _>>()?;
            let rule =
                (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
            if cfg!(target_arch = "x86_64") {
                calls.entry(call | X32_BIT).or_default();
            }
            calls.entry(call).or_default().extend(rule);
        }
        let (refuse, arch) = (SeccompAction::Errno(errno.cast_unsigned()), std::env::consts::ARCH);
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, refuse, arch.try_into()?)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    }
}

fn has_flag(index: u8, flag: i32) -> Condition {
    (index, MaskedEq(flag.cast_unsigned().into()), flag)
}

/// Filters the calls of the calling thread, and of all that it starts, for good.
pub fn enforce(sandbox: &Sandbox, parents: Parents) -> io::Result<()> {
    // A filter cannot read these calls' arguments. Programs fall back to older ones on ENOSYS.
    let mut absent = Refusals::default();
    absent.always(&[libc::SYS_clone3]);
    let mut forbidden = Refusals::default();
    forbid_mounts(&mut forbidden);
    // A limit on the gateway's CPU time or descriptors would end it.
    forbidden.when(libc::SYS_prlimit64, &[(0, Ne, 0)]);
    if !sandbox.policy.network {
        forbidden.when(libc::SYS_socket, &[(0, Ne, libc::AF_UNIX), (0, Ne, libc::AF_NETLINK)]);
        absent.always(&[libc::SYS_io_uring_setup]);
    }
    if !sandbox.support.scopes_signals() {
        forbid_signals(&mut forbidden, parents);
    }
    if !sandbox.support.namespace && sandbox.support.abi() < landlock::ABI::V3 {
        forbid_truncation(&mut forbidden);
        absent.always(&[libc::SYS_openat2, libc::SYS_io_uring_setup]);
    }
    absent
        .enforce(libc::ENOSYS)
        .and_then(|()| forbidden.enforce(libc::EPERM))
        .map_err(io::Error::other)
}

/// Forbids mounts and new mount namespaces. In a mount namespace of its own, a server could rename
/// what ours has mounted over.
fn forbid_mounts(calls: &mut Refusals) {
    calls.always(&[libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_setns]);
    calls.always(&[libc::SYS_open_tree, SYS_OPEN_TREE_ATTR, libc::SYS_move_mount]);
    calls.always(&[libc::SYS_fsopen, libc::SYS_fspick, libc::SYS_fsmount, libc::SYS_mount_setattr]);
    calls.when(libc::SYS_clone, &[has_flag(0, libc::CLONE_NEWNS)]);
    calls.when(libc::SYS_unshare, &[has_flag(0, libc::CLONE_NEWNS)]);
    calls.when(libc::SYS_unshare, &[has_flag(0, UNSHARE_EMPTY_MNTNS)]);
}

/// Stands in for Landlock's signal scope. `kill` also takes the id of any thread, and the gateway's
/// later threads cannot be told from the server's children, so a single process cannot be named.
fn forbid_signals(calls: &mut Refusals, parents: Parents) {
    let own = std::process::id().cast_signed();
    let is_signal = (1, Ne, 0);
    calls.when(libc::SYS_kill, &[is_signal.clone(), (0, Gt, 0), (0, Lt, i32::MAX), (0, Ne, own)]);
    for group in [1, parents.gateway_group, parents.launcher] {
        calls.when(libc::SYS_kill, &[is_signal.clone(), (0, Eq, -group)]);
    }
    for process in [parents.gateway, parents.launcher] {
        calls.when(libc::SYS_tgkill, &[(0, Eq, process)]);
    }
    calls.always(&[libc::SYS_tkill, libc::SYS_pidfd_send_signal]);
    calls.always(&[libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
    // These name the process that gets SIGIO.
    for command in [libc::F_SETOWN, F_SETOWN_EX] {
        calls.when(libc::SYS_fcntl, &[(1, Eq, command)]);
    }
    for request in [FIOSETOWN, SIOCSPGRP] {
        calls.when(libc::SYS_ioctl, &[(1, Eq, request)]);
    }
}

/// Forbids the ways to truncate a file without opening it for writing. Before Linux 6.2, Landlock
/// lets a process truncate a file that it may not open for writing.
fn forbid_truncation(calls: &mut Refusals) {
    let mask = (libc::O_ACCMODE | libc::O_TRUNC).cast_unsigned().into();
    calls.always(&[libc::SYS_truncate]);
    for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
        calls.when(libc::SYS_openat, &[(2, MaskedEq(mask), mode | libc::O_TRUNC)]);
        #[cfg(target_arch = "x86_64")]
        calls.when(libc::SYS_open, &[(1, MaskedEq(mask), mode | libc::O_TRUNC)]);
    }
}
