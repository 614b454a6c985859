//! The table of file calls. An old call is its `at` form with the working directory.

#![allow(non_upper_case_globals, reason = "Linux's names for call numbers")]

use libtwz::name::{LINK_CALL, LOOKUP_CALL};
use linux_raw_sys::general::*;
use linux_raw_sys::net::AF_INET;
use twix_shared::trace::TRACE_CALL;
use twix_shared::{Errno, Result};

use super::buffers::Buffers;
use super::poll::{self, Timeout};
use super::status::{self, Subject};
use super::{
    access, attributes, descriptors, epoll, internet, ioctl, listing, locks, names, notifier, open, pipe,
    socket, space, sync, trace, transfer,
};
use crate::task::Task;
use crate::time;

const LOOKUP: u32 = LOOKUP_CALL as u32;
const TRACE: u32 = TRACE_CALL as u32;
const LINK: u32 = LINK_CALL as u32;

/// Makes the call `number`, or returns `None` if it is not a file call.
pub fn dispatch(task: &mut Task, number: u64, arguments: &[u64; 6]) -> Option<Result<u64>> {
    let [a, b, c, d, e, f] = *arguments;
    let fd = a as i32;
    let at = |from: i32, path: u64, flags: u64| Subject::Path { from, path, flags: flags as u32 };
    let (named, link_itself) = (at(AT_FDCWD, a, 0), at(AT_FDCWD, a, AT_SYMLINK_NOFOLLOW.into()));
    Some(match u32::try_from(number).ok()? {
        __NR_readv => Buffers::vector(b, c).and_then(|all| transfer::read(task, fd, all, None)),
        __NR_writev => Buffers::vector(b, c).and_then(|all| transfer::write(task, fd, all, None)),
        __NR_preadv => Buffers::vector(b, c).and_then(|all| transfer::read(task, fd, all, Some(d))),
        __NR_pwritev => Buffers::vector(b, c).and_then(|all| transfer::write(task, fd, all, Some(d))),
        __NR_preadv2 => {
            Buffers::vector_with(b, c, f as u32).and_then(|all| transfer::read(task, fd, all, position(d)))
        }
        __NR_pwritev2 => {
            Buffers::vector_with(b, c, f as u32).and_then(|all| transfer::write(task, fd, all, position(d)))
        }
        __NR_sendfile => transfer::sendfile(task, fd, b as i32, c, d),
        __NR_lseek => transfer::lseek(task, fd, b as i64, c as u32),
        __NR_truncate => space::truncate(task, a, b),
        __NR_ftruncate => space::ftruncate(task, fd, b),
        __NR_fallocate => space::fallocate(task, fd, b as u32, c, d),
        __NR_copy_file_range => transfer::copy_file_range(task, arguments),
        __NR_fsync | __NR_fdatasync => sync::fsync(task, fd),
        __NR_syncfs => sync::syncfs(task, fd),
        __NR_sync => sync::sync(task),
        __NR_fadvise64 => transfer::fadvise(task, fd, b, c, d as u32),
        __NR_readahead => transfer::fadvise(task, fd, b, c, transfer::POSIX_FADV_WILLNEED),
        __NR_setxattr..=__NR_fremovexattr => Err(Errno::OPNOTSUPP),

        __NR_open => open::openat(task, AT_FDCWD, a, b as u32, c as u32),
        __NR_openat => open::openat(task, fd, b, c as u32, d as u32),
        __NR_creat => open::openat(task, AT_FDCWD, a, O_CREAT | O_WRONLY | O_TRUNC, b as u32),
        __NR_memfd_create => open::memfd_create(task, a, b as u32),
        __NR_pipe => pipe::pipe2(task, a, 0),
        __NR_pipe2 => pipe::pipe2(task, a, b as u32),
        __NR_close => descriptors::close(task, fd),
        __NR_close_range => descriptors::close_range(task, a as u32, b as u32, c as u32),
        __NR_dup => descriptors::dup(task, fd),
        __NR_dup2 => descriptors::dup2(task, fd, b as i32),
        __NR_dup3 => descriptors::dup3(task, fd, b as i32, c as u32),
        __NR_fcntl => descriptors::fcntl(task, fd, b as u32, c),
        __NR_flock => locks::flock(task, fd, b as u32),
        __NR_ioctl => ioctl::ioctl(task, fd, b as u32, c),

        __NR_poll => poll::poll(task, a, b as u32, poll::milliseconds(c)),
        __NR_ppoll => poll::ppoll(task, a, b as u32, Timeout::timespec(c), d, e),
        __NR_select => poll::select(task, a as i32, [b, c, d], Timeout::timeval(e), 0),
        __NR_pselect6 => poll::select(task, a as i32, [b, c, d], Timeout::timespec(e), f),
        __NR_epoll_create if fd <= 0 => Err(Errno::INVAL),
        __NR_epoll_create => epoll::create(task, 0),
        __NR_epoll_create1 => epoll::create(task, a as u32),
        __NR_epoll_ctl => epoll::control(task, fd, b as u32, c as i32, d),
        __NR_epoll_wait => epoll::wait(task, fd, b, c as i32, poll::milliseconds(d), [0; 2]),
        __NR_epoll_pwait => epoll::wait(task, fd, b, c as i32, poll::milliseconds(d), [e, f]),
        __NR_epoll_pwait2 => {
            time::read_optional(d).and_then(|time| epoll::wait(task, fd, b, c as i32, time, [e, f]))
        }
        __NR_eventfd => notifier::eventfd(task, a as u32, 0),
        __NR_eventfd2 => notifier::eventfd(task, a as u32, b as u32),
        __NR_timerfd_create => notifier::timerfd_create(task, a as u32, b as u32),
        __NR_timerfd_settime => notifier::timerfd_set(task, fd, b as u32, Some(c), d),
        __NR_timerfd_gettime => notifier::timerfd_set(task, fd, 0, None, b),
        __NR_signalfd => notifier::signalfd(task, fd, b, c, 0),
        __NR_signalfd4 => notifier::signalfd(task, fd, b, c, d as u32),

        __NR_socket if a as u32 == AF_INET => internet::socket(task, b as u32, c as u32),
        __NR_shutdown if internet::is_socket(task, fd) => internet::shutdown(task, fd, b as u32),
        __NR_bind if internet::is_socket(task, fd) => internet::names::bind(task, fd, b, c as u32),
        __NR_listen if internet::is_socket(task, fd) => internet::names::listen(task, fd, b as u32),
        __NR_connect if internet::is_socket(task, fd) => internet::names::connect(task, fd, b, c as u32),
        __NR_accept if internet::is_socket(task, fd) => internet::names::accept(task, fd, b, c, 0),
        __NR_accept4 if internet::is_socket(task, fd) => internet::names::accept(task, fd, b, c, d as u32),
        __NR_getsockname if internet::is_socket(task, fd) => internet::names::get_name(task, fd, false, b, c),
        __NR_getpeername if internet::is_socket(task, fd) => internet::names::get_name(task, fd, true, b, c),
        __NR_getsockopt if internet::is_socket(task, fd) => {
            internet::options::get(task, fd, b as u32, c as u32, d, e)
        }
        __NR_setsockopt if internet::is_socket(task, fd) => {
            internet::options::set(task, fd, b as u32, c as u32, d, e as i32)
        }

        __NR_socket => socket::socket(task, a as u32, b as u32, c as u32),
        __NR_socketpair => socket::pair(task, a as u32, b as u32, c as u32, d),
        __NR_shutdown => socket::shutdown(task, fd, b as u32),
        __NR_bind => socket::names::bind(task, fd, b, c as u32),
        __NR_listen => socket::names::listen(task, fd, b as u32),
        __NR_connect => socket::names::connect(task, fd, b, c as u32),
        __NR_accept => socket::names::accept(task, fd, b, c, 0),
        __NR_accept4 => socket::names::accept(task, fd, b, c, d as u32),
        __NR_getsockname => socket::names::get_name(task, fd, false, b, c),
        __NR_getpeername => socket::names::get_name(task, fd, true, b, c),
        __NR_sendto => socket::messages::sendto(task, arguments),
        __NR_sendmsg => socket::messages::sendmsg(task, fd, b, c as u32),
        __NR_recvfrom => socket::messages::recvfrom(task, arguments),
        __NR_recvmsg => socket::messages::recvmsg(task, fd, b, c as u32),
        __NR_getsockopt => socket::options::get(task, fd, b as u32, c as u32, d, e),
        __NR_setsockopt => socket::options::set(task, fd, b as u32, c as u32, d, e as i32),

        __NR_stat => status::stat(task, named, b),
        __NR_lstat => status::stat(task, link_itself, b),
        __NR_fstat => status::stat(task, Subject::Descriptor(fd), b),
        __NR_newfstatat => status::stat(task, at(fd, b, d), c),
        __NR_statx => status::statx(task, fd, b, c as u32, d as u32, e),
        __NR_statfs => status::statfs(task, named, b),
        __NR_fstatfs => status::statfs(task, Subject::Descriptor(fd), b),
        __NR_access => access::faccessat(task, AT_FDCWD, a, b as u32, 0),
        __NR_faccessat => access::faccessat(task, fd, b, c as u32, 0),
        __NR_faccessat2 => access::faccessat(task, fd, b, c as u32, d as u32),
        __NR_chmod => attributes::chmod(task, named, b as u32),
        __NR_fchmod => attributes::chmod(task, Subject::Descriptor(fd), b as u32),
        __NR_fchmodat => attributes::chmod(task, at(fd, b, 0), c as u32),
        __NR_fchmodat2 => attributes::chmod(task, at(fd, b, d), c as u32),
        __NR_chown => attributes::chown(task, named, b as u32, c as u32),
        __NR_lchown => attributes::chown(task, link_itself, b as u32, c as u32),
        __NR_fchown => attributes::chown(task, Subject::Descriptor(fd), b as u32, c as u32),
        __NR_fchownat => attributes::chown(task, at(fd, b, e), c as u32, d as u32),
        __NR_utime => attributes::utimes(task, AT_FDCWD, a, b, None),
        __NR_utimes => attributes::utimes(task, AT_FDCWD, a, b, Some(1000)),
        __NR_futimesat => attributes::utimes(task, fd, b, c, Some(1000)),
        __NR_utimensat => attributes::utimensat(task, fd, b, c, d as u32),

        __NR_getdents64 => listing::getdents64(task, fd, b, c as u32),
        __NR_mkdir => names::mkdirat(task, AT_FDCWD, a, b as u32),
        __NR_mkdirat => names::mkdirat(task, fd, b, c as u32),
        __NR_mknod => names::mknodat(task, AT_FDCWD, a, b as u32, c as u32),
        __NR_mknodat => names::mknodat(task, fd, b, c as u32, d as u32),
        __NR_symlink => names::symlinkat(task, a, AT_FDCWD, b),
        __NR_symlinkat => names::symlinkat(task, a, b as i32, c),
        __NR_readlink => names::readlinkat(task, AT_FDCWD, a, b, c as i32),
        __NR_readlinkat => names::readlinkat(task, fd, b, c, d as i32),
        __NR_link => names::linkat(task, AT_FDCWD, a, AT_FDCWD, b, 0),
        __NR_linkat => names::linkat(task, fd, b, c as i32, d, e as u32),
        __NR_unlink => names::unlinkat(task, AT_FDCWD, a, 0),
        __NR_rmdir => names::unlinkat(task, AT_FDCWD, a, AT_REMOVEDIR),
        __NR_unlinkat => names::unlinkat(task, fd, b, c as u32),
        __NR_rename => names::renameat(task, AT_FDCWD, a, AT_FDCWD, b, 0),
        __NR_renameat => names::renameat(task, fd, b, c as i32, d, 0),
        __NR_renameat2 => names::renameat(task, fd, b, c as i32, d, e as u32),
        __NR_chdir => names::chdir(task, a),
        __NR_fchdir => names::fchdir(task, fd),
        __NR_getcwd => names::getcwd(task, a, b),
        __NR_umask => names::umask(task, a as u32),
        TRACE => trace::start(task, fd),
        LOOKUP => names::lookup_native(task, a, b),
        LINK => names::link_native(task, a, b),
        _ => return None,
    })
}

/// The offset of `preadv2` and `pwritev2`, where -1 means the description's own.
fn position(offset: u64) -> Option<u64> {
    (offset != u64::MAX).then_some(offset)
}
