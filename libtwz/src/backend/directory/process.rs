//! Following the process's life: threads that end, `fork` and `exit`.

use core::cell::Cell;
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use std::io;
use std::sync::{MutexGuard, OnceLock};

use super::failure::Result;
use super::session::{Member, Session};
use super::{DIRECTORY, os};
use crate::lock::Token;

/// The session, locked across a fork so that the child finds it whole, and the child's standing.
type Fork = (MutexGuard<'static, Option<Session>>, Option<Member>);

std::thread_local! {
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Each thread keeps its token under this key. Unlike a `thread_local!`, a key works until the thread's very end.
static TOKEN_KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// Sets the handlers up, once.
pub fn follow() -> io::Result<libc::pthread_key_t> {
    let key = TOKEN_KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the handlers are functions of the right types that last for ever.
        let failures = unsafe {
            libc::pthread_key_create(&mut key, Some(thread_ends))
                | libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child))
                | libc::atexit(process_ends)
        };
        (failures == 0).then_some(key)
    });
    key.ok_or_else(|| io::Error::from_raw_os_error(libc::ENOMEM))
}

fn set_token(token: u64) -> io::Result<()> {
    // SAFETY: the key exists, and its value is never used as a pointer.
    match unsafe { libc::pthread_setspecific(follow()?, token as *const c_void) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// The calling thread's token, which it gets at the first call.
pub fn token(member: &Member) -> Result<u64> {
    // SAFETY: the key exists.
    match unsafe { libc::pthread_getspecific(follow()?) } as u64 {
        0 => Ok(member.take_token().and_then(|token| set_token(token).map(|()| token))?),
        token => Ok(token),
    }
}

extern "C" fn thread_ends(token: *mut c_void) {
    // A later destructor that takes a lock gets a new token, and this runs again.
    Token::forget();
    if let Some(directory) = DIRECTORY.get() {
        let _ = directory.with_session(|session| Ok(os::unlock(&session.member.locks, token as u64)?));
    }
}

/// The child is registered before it exists, so its holds are never in doubt. If the fork fails, it has just died.
extern "C" fn before_fork() {
    let Some(directory) = DIRECTORY.get() else { return };
    let mut guard = directory.guard();
    let child = guard.as_mut().and_then(|session| session.locked(Session::admit_child).ok());
    FORK.set(Some(ManuallyDrop::new((guard, child))));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

/// Closes the child's copy of the parent's locks, which would keep the parent's tokens alive.
extern "C" fn in_child() {
    let Some((mut guard, child)) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    match (guard.as_mut(), child) {
        (Some(session), Some(child)) => session.member = child,
        _ => *guard = None,
    }
    let _ = set_token(0);
}

/// What this leaves undone, the next process to use the directory does.
extern "C" fn process_ends() {
    // A signal's handler may exit while this very thread has the session.
    if let Some(Ok(mut guard)) = DIRECTORY.get().map(|directory| directory.session.try_lock())
        && let Some(session) = guard.as_mut()
    {
        let _ = session.locked(Session::leave);
    }
}
