//! That `docs/calls.md` is true.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use libc::*;
use twix_shared::calls;

use crate::support::*;

tests![
    the_table_has_exactly_the_calls_that_twix_answers,
    each_flag_that_the_table_calls_missing_gives_its_error
];

const PAGE_TEXT: &str = include_str!("../../../../../docs/calls.md");

fn column(index: usize) -> impl Iterator<Item = &'static str> {
    PAGE_TEXT.lines().filter(|line| line.starts_with('|')).filter_map(move |line| line.split('|').nth(index))
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The error of a call, or zero. `rax` has it even where a C library would step in.
fn error_of(number: c_long, given: &[i64]) -> i32 {
    let mut all = [0; 6];
    all[..given.len()].copy_from_slice(given);
    // SAFETY: the callers pass no pointer to anything that Rust goes on to use.
    match unsafe { syscall(number, all[0], all[1], all[2], all[3], all[4], all[5]) } {
        -1 => std::io::Error::last_os_error().raw_os_error().unwrap(),
        _ => 0,
    }
}

fn the_table_has_exactly_the_calls_that_twix_answers() {
    // These do not come back as they went, and every other test depends on them.
    let untried = ["fork", "vfork", "exit", "exit_group", "pause", "rt_sigreturn"];
    Child::fork(|| {
        let named = (0..512).filter_map(|number| Some((number, calls::find(number)?.name)));
        // No descriptor, address, process or flag is like this.
        let answered = named.filter(|&(number, name)| {
            untried.contains(&name) || error_of(number as _, &[-0x7001; 6]) != ENOSYS
        });
        let answered: BTreeSet<_> = answered.map(|(_, name)| name).collect();
        let listed: BTreeSet<_> = column(2).flat_map(quoted).collect();
        assert_eq!(Vec::from_iter(listed.symmetric_difference(&answered)), Vec::<&&str>::new());
    })
    .succeeds();
}

/// Each flag with a call that uses it.
fn probes() -> Vec<(&'static str, c_long, Vec<i64>)> {
    let text = |text: &CStr| text.as_ptr() as i64;
    let (zeros, one) = (Vec::leak(vec![0u64; 64]).as_ptr() as i64, Vec::leak(vec![1u32; 4]).as_ptr() as i64);
    let (mut pipe_ends, mut sockets) = ([0; 2], [0; 2]);
    // SAFETY: the calls write only the two arrays.
    let (file, terminal, page) = unsafe {
        assert_eq!(
            pipe(pipe_ends.as_mut_ptr()) + socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.as_mut_ptr()),
            0
        );
        let page = mmap(std::ptr::null_mut(), 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        (memfd_create(c"".as_ptr(), 0), posix_openpt(O_RDWR), page)
    };
    let (private, here) = (MAP_PRIVATE | MAP_ANONYMOUS, AT_FDCWD);
    let mut probes = Vec::new();
    macro_rules! probe {
        ($($flag:ident $(= $value:literal)?)+ => $call:ident, |$it:ident| $($argument:expr),*) => {{
            let arguments = |$it: i64| vec![$($argument as i64),*];
            $(probes.push((stringify!($flag), $call, arguments(probe!(@ $flag $($value)?))));)+
        }};
        (@ $flag:ident) => { $flag as i64 };
        (@ $flag:ident $value:literal) => { $value };
    }
    probe!(RWF_APPEND = 16 RWF_DSYNC = 2 RWF_SYNC = 4 RWF_HIPRI = 1 => SYS_pwritev2, |it| file, zeros, 1, 0, 0, it);
    probe!(FALLOC_FL_KEEP_SIZE FALLOC_FL_ZERO_RANGE FALLOC_FL_COLLAPSE_RANGE FALLOC_FL_INSERT_RANGE => SYS_fallocate, |it| file, it, 0, 4096);
    probe!(MFD_ALLOW_SEALING MFD_HUGETLB => SYS_memfd_create, |it| zeros, it);
    probe!(O_DIRECT => SYS_pipe2, |it| zeros, it);
    probe!(CLOSE_RANGE_UNSHARE => SYS_close_range, |it| 900, 901, it);
    probe!(F_SETOWN F_SETLEASE F_NOTIFY F_ADD_SEALS F_SETPIPE_SZ => SYS_fcntl, |it| pipe_ends[0], it, 1 << 20);
    probe!(O_ASYNC => SYS_fcntl, |it| pipe_ends[0], F_SETFL, it);
    probe!(TIOCSTI TIOCPKT TIOCEXCL TIOCMGET => SYS_ioctl, |it| terminal, it, zeros);
    probe!(XATTR_CREATE => SYS_fsetxattr, |it| file, text(c"user.a"), zeros, 1, it);
    probe!(RENAME_EXCHANGE RENAME_WHITEOUT => SYS_renameat2, |it| here, text(c"a"), here, text(c"b"), it);
    probe!(S_IFBLK => SYS_mknod, |it| text(c"a"), it);
    probe!(AF_INET6 AF_NETLINK => SYS_socket, |it| it, SOCK_DGRAM);
    probe!(MSG_OOB => SYS_sendto, |it| sockets[0], zeros, 1, it);
    probe!(SO_PASSCRED SO_LINGER SO_PEEK_OFF => SYS_setsockopt, |it| sockets[0], SOL_SOCKET, it, one, 8);
    probe!(MAP_HUGETLB MAP_GROWSDOWN => SYS_mmap, |it| 0, 4096, 0, i64::from(private) | it, -1);
    probe!(MAP_SYNC => SYS_mmap, |it| 0, 4096, 0, i64::from(MAP_SHARED_VALIDATE) | it, file);
    probe!(PROT_GROWSDOWN => SYS_mprotect, |it| page, 4096, it);
    probe!(MREMAP_DONTUNMAP => SYS_mremap, |it| page, 4096, 4096, i64::from(MREMAP_MAYMOVE) | it);
    probe!(MADV_DONTFORK MADV_WIPEONFORK MADV_REMOVE MADV_HUGEPAGE => SYS_madvise, |it| page, 4096, it);
    probe!(CLONE_FILES CLONE_PARENT CLONE_PIDFD CLONE_NEWNS => SYS_clone, |it| it);
    probe!(P_PIDFD => SYS_waitid, |it| it, 0, zeros, WEXITED);
    probe!(PR_SET_PDEATHSIG PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS => SYS_prctl, |it| it, 1);
    probe!(ARCH_SET_GS = 0x1001 => SYS_arch_prctl, |it| it);
    probe!(FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI => SYS_futex, |it| zeros, it, 1, 0, one);
    probe!(SCHED_FIFO SCHED_RR => SYS_sched_setscheduler, |it| 0, it, one);
    probe!(SCHED_BATCH SCHED_IDLE => SYS_sched_setscheduler, |it| 0, it, zeros);
    probe!(PRIO_PROCESS => SYS_setpriority, |it| it, 0, 1);
    probe!(SS_AUTODISARM = 0x8000_0000 => SYS_sigaltstack, |it| Vec::leak(vec![zeros, it, 1 << 20]).as_ptr());
    probe!(CLOCK_TAI CLOCK_REALTIME_ALARM => SYS_clock_gettime, |it| it, zeros);
    probe!(CLOCK_REALTIME => SYS_clock_settime, |it| it, zeros);
    probe!(LINUX_REBOOT_CMD_RESTART => SYS_reboot, |it| LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, it);
    probes
}

fn each_flag_that_the_table_calls_missing_gives_its_error() {
    let errors = [
        ("EINVAL", EINVAL),
        ("EPERM", EPERM),
        ("ENOSYS", ENOSYS),
        ("ENOTTY", ENOTTY),
        ("EOPNOTSUPP", EOPNOTSUPP),
        ("EAFNOSUPPORT", EAFNOSUPPORT),
        ("ENOPROTOOPT", ENOPROTOOPT),
    ];
    let mut listed = BTreeMap::new();
    for (flags, error) in column(3).flat_map(|cell| cell.split(';')).filter_map(|group| group.split_once(':'))
    {
        let error = errors.iter().find(|(name, _)| quoted(error).eq([*name])).unwrap().1;
        listed.extend(quoted(flags).map(|flag| (flag, error)));
    }
    Child::fork(|| {
        let found: BTreeMap<_, _> =
            probes().into_iter().map(|(flag, call, arguments)| (flag, error_of(call, &arguments))).collect();
        assert_eq!(found, listed);
    })
    .succeeds();
}
