//! The memory in which smoltcp keeps a connection's bytes. It comes from outside, so that it can be an object in its socket's
//! group.

use std::ptr::NonNull;

use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{self, SocketBuffer};

/// For both directions together.
pub const BUFFER_BYTES: usize = 128 << 10;

/// # Safety
///
/// [`Self::start`] must lead to [`BUFFER_BYTES`] initialised bytes that nothing else uses, and that stay for as long as this does,
/// wherever it moves.
pub unsafe trait Buffers: Send + Sized {
    /// Gives none if there is no memory.
    fn new() -> Option<Self>;
    fn start(&self) -> NonNull<u8>;
}

/// One socket of smoltcp's. It must not be taken out of its set, which comes first so that it ends before its memory.
pub struct Tcp<B> {
    pub set: SocketSet<'static>,
    handle: SocketHandle,
    pub buffers: B,
}

impl<B: Buffers> Tcp<B> {
    pub fn new() -> Option<Self> {
        let (buffers, mut set) = (B::new()?, SocketSet::new(Vec::with_capacity(1)));
        // SAFETY: the trait's promise, and the only references end with `set`.
        let bytes = unsafe { std::slice::from_raw_parts_mut(buffers.start().as_ptr(), BUFFER_BYTES) };
        let (received, sent) = bytes.split_at_mut(BUFFER_BYTES / 2);
        let handle = set.add(tcp::Socket::new(SocketBuffer::new(received), SocketBuffer::new(sent)));
        Some(Self { set, handle, buffers })
    }

    pub fn socket(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }
}
