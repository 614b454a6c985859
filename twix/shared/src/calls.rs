//! The names of Linux's calls, and what their arguments are. twix itself needs neither.
//!
//! | letter | argument |
//! |---|---|
//! | `d`, `l`, `o`, `x`, `p` | an `int`, a `long`, a number in octal or in hexadecimal, a pointer |
//! | `s`, `b`, `v`, `A`, `T` | what the call reads: a string, bytes, buffers, strings, a `timespec` |
//! | `C`, `B`, `V`, `I`, `2`, `R` | what it writes: a string, bytes, buffers, one `int` or two, a `stat` |
//! | `O`, `N`, `P`, `M`, `F` | flags: of `open`, with and without access; of protection, of `mmap`, of paths |
//! | `f`, `S`, `W`, `c`, `H`, `K`, `Q` | a directory, a signal, a whence, a command, a change of mask, a clock, a request |

use linux_raw_sys::general::*;

#[derive(Clone, Copy)]
pub struct Call {
    pub name: &'static str,
    pub signature: &'static str,
}

macro_rules! calls {
    ($($name:ident $($signature:literal)?)*) => {
        const CALLS: &[(u32, &str, &[&str])] = &[$(($name, stringify!($name), &[$($signature)?])),*];
    };
}

calls! {
    __NR_read "dBl" __NR_write "dbl" __NR_open "sOo" __NR_close "d" __NR_stat "sR" __NR_fstat "dR"
    __NR_lstat "sR" __NR_poll "pld" __NR_lseek "dlW" __NR_mmap "plPMdx" __NR_mprotect "plP" __NR_munmap "pl"
    __NR_brk "p" __NR_rt_sigaction "Sppl" __NR_rt_sigprocmask "Hppl" __NR_rt_sigreturn "" __NR_ioctl "dQx"
    __NR_pread64 "dBll" __NR_pwrite64 "dbll" __NR_readv "dVd" __NR_writev "dvd" __NR_access "so"
    __NR_pipe "2" __NR_select "dpppp" __NR_sched_yield "" __NR_mremap "pllxp" __NR_msync "plx" __NR_mincore
    __NR_madvise "pld" __NR_shmget __NR_shmat __NR_shmctl __NR_dup "d" __NR_dup2 "dd" __NR_pause ""
    __NR_nanosleep "Tp" __NR_getitimer "dp" __NR_alarm "d" __NR_setitimer "dpp" __NR_getpid ""
    __NR_sendfile "ddpl" __NR_socket "dxd" __NR_connect "dpd" __NR_accept "dpp" __NR_sendto "dblxpd"
    __NR_recvfrom "dBlxpp" __NR_sendmsg "dpx" __NR_recvmsg "dpx" __NR_shutdown "dd" __NR_bind "dpd"
    __NR_listen "dd" __NR_getsockname "dpp" __NR_getpeername "dpp" __NR_socketpair "dxd2"
    __NR_setsockopt "dddpd" __NR_getsockopt "dddpp" __NR_clone "xpppp" __NR_fork "" __NR_vfork ""
    __NR_execve "sAp" __NR_exit "d" __NR_wait4 "dIxp" __NR_kill "dS" __NR_uname "p" __NR_semget __NR_semop
    __NR_semctl __NR_shmdt __NR_msgget __NR_msgsnd __NR_msgrcv __NR_msgctl __NR_fcntl "dcx" __NR_flock "dd"
    __NR_fsync "d" __NR_fdatasync "d" __NR_truncate "sl" __NR_ftruncate "dl" __NR_getdents __NR_getcwd "Cl"
    __NR_chdir "s" __NR_fchdir "d" __NR_rename "ss" __NR_mkdir "so" __NR_rmdir "s" __NR_creat "so"
    __NR_link "ss" __NR_unlink "s" __NR_symlink "ss" __NR_readlink "sBl" __NR_chmod "so" __NR_fchmod "do"
    __NR_chown "sdd" __NR_fchown "ddd" __NR_lchown "sdd" __NR_umask "o" __NR_gettimeofday "pp"
    __NR_getrlimit "dp" __NR_getrusage "dp" __NR_sysinfo "p" __NR_times "p" __NR_ptrace __NR_getuid ""
    __NR_syslog __NR_getgid "" __NR_setuid "d" __NR_setgid "d" __NR_geteuid "" __NR_getegid ""
    __NR_setpgid "dd" __NR_getppid "" __NR_getpgrp "" __NR_setsid "" __NR_setreuid "dd" __NR_setregid "dd"
    __NR_getgroups "dp" __NR_setgroups "dp" __NR_setresuid "ddd" __NR_getresuid "ppp" __NR_setresgid "ddd"
    __NR_getresgid "ppp" __NR_getpgid "d" __NR_setfsuid "d" __NR_setfsgid "d" __NR_getsid "d" __NR_capget
    __NR_capset __NR_rt_sigpending "pl" __NR_rt_sigtimedwait "ppTl" __NR_rt_sigqueueinfo "dSp"
    __NR_rt_sigsuspend "pl" __NR_sigaltstack "pp" __NR_utime "sp" __NR_mknod "sox" __NR_uselib
    __NR_personality __NR_ustat __NR_statfs "sp" __NR_fstatfs "dp" __NR_sysfs __NR_getpriority "dd"
    __NR_setpriority "ddd" __NR_sched_setparam "dp" __NR_sched_getparam "dp" __NR_sched_setscheduler "ddp"
    __NR_sched_getscheduler "d" __NR_sched_get_priority_max "d" __NR_sched_get_priority_min "d"
    __NR_sched_rr_get_interval "dp" __NR_mlock "pl" __NR_munlock "pl" __NR_mlockall "x" __NR_munlockall ""
    __NR_vhangup __NR_modify_ldt __NR_pivot_root __NR__sysctl __NR_prctl "dxxxx" __NR_arch_prctl "xx"
    __NR_adjtimex __NR_setrlimit "dp" __NR_chroot __NR_sync "" __NR_acct __NR_settimeofday "pp" __NR_mount
    __NR_umount2 __NR_swapon __NR_swapoff __NR_reboot "xxxp" __NR_sethostname "bl" __NR_setdomainname
    __NR_iopl __NR_ioperm __NR_create_module __NR_init_module __NR_delete_module __NR_get_kernel_syms
    __NR_query_module __NR_quotactl __NR_nfsservctl __NR_getpmsg __NR_putpmsg __NR_afs_syscall __NR_tuxcall
    __NR_security __NR_gettid "" __NR_readahead "dll" __NR_setxattr "ssblx" __NR_lsetxattr "ssblx"
    __NR_fsetxattr "dsblx" __NR_getxattr "sspl" __NR_lgetxattr "sspl" __NR_fgetxattr "dspl"
    __NR_listxattr "spl" __NR_llistxattr "spl" __NR_flistxattr "dpl" __NR_removexattr "ss"
    __NR_lremovexattr "ss" __NR_fremovexattr "ds" __NR_tkill "dS" __NR_time "p" __NR_futex "pxdxpx"
    __NR_sched_setaffinity "dlp" __NR_sched_getaffinity "dlp" __NR_set_thread_area __NR_io_setup
    __NR_io_destroy __NR_io_getevents __NR_io_submit __NR_io_cancel __NR_get_thread_area __NR_lookup_dcookie
    __NR_epoll_create "d" __NR_epoll_ctl_old __NR_epoll_wait_old __NR_remap_file_pages __NR_getdents64 "dpl"
    __NR_set_tid_address "p" __NR_restart_syscall __NR_semtimedop __NR_fadvise64 "dlld"
    __NR_timer_create "KpI" __NR_timer_settime "dxpp" __NR_timer_gettime "dp" __NR_timer_getoverrun "d"
    __NR_timer_delete "d" __NR_clock_settime "KT" __NR_clock_gettime "Kp" __NR_clock_getres "Kp"
    __NR_clock_nanosleep "KxTp" __NR_exit_group "d" __NR_epoll_wait "dpdd" __NR_epoll_ctl "dddp"
    __NR_tgkill "ddS" __NR_utimes "sp" __NR_vserver __NR_mbind __NR_set_mempolicy __NR_get_mempolicy
    __NR_mq_open __NR_mq_unlink __NR_mq_timedsend __NR_mq_timedreceive __NR_mq_notify __NR_mq_getsetattr
    __NR_kexec_load __NR_waitid "ddpxp" __NR_add_key __NR_request_key __NR_keyctl __NR_ioprio_set
    __NR_ioprio_get __NR_inotify_init __NR_inotify_add_watch __NR_inotify_rm_watch __NR_migrate_pages
    __NR_openat "fsOo" __NR_mkdirat "fso" __NR_mknodat "fsox" __NR_fchownat "fsddF" __NR_futimesat "fsp"
    __NR_newfstatat "fsRF" __NR_unlinkat "fsF" __NR_renameat "fsfs" __NR_linkat "fsfsF" __NR_symlinkat "sfs"
    __NR_readlinkat "fsBl" __NR_fchmodat "fso" __NR_faccessat "fso" __NR_pselect6 "dpppTp"
    __NR_ppoll "plTpl" __NR_unshare __NR_set_robust_list "pl" __NR_get_robust_list "dpp" __NR_splice
    __NR_tee __NR_sync_file_range __NR_vmsplice __NR_move_pages __NR_utimensat "fspF"
    __NR_epoll_pwait "dpddpl" __NR_signalfd "dpl" __NR_timerfd_create "KN" __NR_eventfd "d"
    __NR_fallocate "dxll" __NR_timerfd_settime "dxpp" __NR_timerfd_gettime "dp" __NR_accept4 "dppN"
    __NR_signalfd4 "dplN" __NR_eventfd2 "dN" __NR_epoll_create1 "N" __NR_dup3 "ddN" __NR_pipe2 "2N"
    __NR_inotify_init1 __NR_preadv "dVdl" __NR_pwritev "dvdl" __NR_rt_tgsigqueueinfo "ddSp"
    __NR_perf_event_open __NR_recvmmsg __NR_fanotify_init __NR_fanotify_mark __NR_prlimit64 "ddpp"
    __NR_name_to_handle_at __NR_open_by_handle_at __NR_clock_adjtime __NR_syncfs "d" __NR_sendmmsg
    __NR_setns __NR_getcpu "pp" __NR_process_vm_readv __NR_process_vm_writev __NR_kcmp __NR_finit_module
    __NR_sched_setattr __NR_sched_getattr __NR_renameat2 "fsfsx" __NR_seccomp __NR_getrandom "Blx"
    __NR_memfd_create "sx" __NR_kexec_file_load __NR_bpf __NR_execveat "fsApF" __NR_userfaultfd
    __NR_membarrier __NR_mlock2 __NR_copy_file_range "dpdplx" __NR_preadv2 "dVdlxx" __NR_pwritev2 "dvdlxx"
    __NR_pkey_mprotect __NR_pkey_alloc __NR_pkey_free __NR_statx "fsFxp" __NR_io_pgetevents __NR_rseq
    __NR_uretprobe __NR_pidfd_send_signal __NR_io_uring_setup __NR_io_uring_enter __NR_io_uring_register
    __NR_open_tree __NR_move_mount __NR_fsopen __NR_fsconfig __NR_fsmount __NR_fspick __NR_pidfd_open
    __NR_clone3 __NR_close_range "ddx" __NR_openat2 __NR_pidfd_getfd __NR_faccessat2 "fsox"
    __NR_process_madvise __NR_epoll_pwait2 "dpdTpl" __NR_mount_setattr __NR_quotactl_fd
    __NR_landlock_create_ruleset __NR_landlock_add_rule __NR_landlock_restrict_self __NR_memfd_secret
    __NR_process_mrelease __NR_futex_waitv __NR_set_mempolicy_home_node __NR_cachestat __NR_fchmodat2 "fsoF"
    __NR_map_shadow_stack __NR_futex_wake __NR_futex_wait __NR_futex_requeue __NR_statmount __NR_listmount
    __NR_lsm_get_self_attr __NR_lsm_set_self_attr __NR_lsm_list_modules __NR_mseal __NR_setxattrat
    __NR_getxattrat __NR_listxattrat __NR_removexattrat __NR_open_tree_attr __NR_file_getattr
    __NR_file_setattr
}

pub fn find(number: u64) -> Option<Call> {
    let (_, name, signature) = CALLS.iter().find(|call| u64::from(call.0) == number)?;
    Some(Call { name: name.strip_prefix("__NR_")?, signature: signature.first().unwrap_or(&"xxxxxx") })
}
