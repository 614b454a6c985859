//! That a commit waits for `msync`, unless the directory is said to be on persistent memory.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use libtwz::{BaseType, Cell, Invariant, Object};

use crate::support::*;

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Counter(Cell<u64>);

/// From now on, this thread's `msync` fails as it does on a broken disk.
fn break_the_disk() {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_msync as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EIO as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the calls only read `filter` and its steps, which outlive them.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &filter), 0);
    }
}

#[test]
fn a_commit_is_not_acknowledged_when_msync_fails() {
    if let Some(part) = part() {
        let counter = Object::open_or_create(&part[0], Counter::default).unwrap();
        say(format!("{:?}", counter.tx(|tx| counter.0.set(tx, 1))));
        break_the_disk();
        return say(format!("{:?}", counter.tx(|tx| counter.0.set(tx, 2))));
    }
    let commits = |is_persistent_memory: &str| {
        let name = folder().join("counter");
        let mut command = Child::command(&folder(), &[name.to_str().unwrap()]);
        Child::of(command.env("LICORICE_PMEM", is_persistent_memory)).finish()
    };
    assert_eq!(commits("0"), ["Ok(())", "Err(InDoubt)"]);
    assert_eq!(commits("1"), ["Ok(())", "Ok(())"]);
}
