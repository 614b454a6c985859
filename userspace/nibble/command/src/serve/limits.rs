//! What bounds the server's memory, and the time that one client can take from the others.

pub const CLIENTS: usize = 1000;
/// The bytes of a request or a reply, which leaves room for the longest key and value. It is also how much a client may
/// send ahead while it reads no replies.
pub const MESSAGE: usize = nibble::MAX_VALUE + (1 << 20);
/// The words of a request.
pub const WORDS: usize = 1 << 16;
/// The bytes of an inline request.
pub const LINE: usize = 64 << 10;
/// The bytes of a pattern.
pub const PATTERN: usize = 256;
/// A client's next request waits while this many bytes of replies do.
pub const BACKLOG: usize = 256 << 10;
/// The bytes of all clients' buffers. Beyond that, the client with the most is dropped.
pub const BUFFERS: usize = 256 << 20;
