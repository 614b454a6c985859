//! Each thread's transaction, which is how one that begins inside another finds it.
//!
//! Without `std` there is no thread-local storage. Every transaction is then on its own, and only `Tx::nested` nests.

use super::Tx;

#[cfg(target_os = "linux")]
std::thread_local!(static CURRENT: Tx = const { Tx::idle() });

/// Calls `use_it` with the calling thread's transaction, which may not have begun.
#[inline]
pub fn with_current<R>(use_it: impl FnOnce(&Tx) -> R) -> R {
    #[cfg(target_os = "linux")]
    return CURRENT.with(use_it);
    #[cfg(not(target_os = "linux"))]
    use_it(&Tx::idle())
}

/// Sees to it that the child of a `fork` neither adds to its parent's transaction nor ends it.
#[cold]
pub(super) fn follow_forks() -> crate::Result<()> {
    #[cfg(target_os = "linux")]
    {
        extern "C" fn disown() {
            with_current(|tx| {
                tx.token.set(super::NOBODY);
                tx.failure.set(tx.is_active().then_some(crate::Error::Forked));
                let _ = (
                    tx.count.take(),
                    tx.highest.take(),
                    tx.window.take(),
                    tx.wanted.take(),
                    tx.is_stale.take(),
                );
            });
        }

        static IS_SET: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        // SAFETY: the handler is a function that lasts for ever.
        if !IS_SET.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(disown)) } == 0) {
            return Err(licorice_abi::Error::OutOfMemory.into());
        }
    }
    Ok(())
}
