//! Standard streams that block, even if whoever started xtask left them in non-blocking mode.
//!
//! The mode is shared with that program, so it is worked around and not changed.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

pub struct Blocking<T>(pub T);

impl<T: AsRawFd> Blocking<T> {
    fn when_ready<R>(
        &mut self,
        events: i16,
        mut operation: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            match operation(&mut self.0) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let mut interest = libc::pollfd { fd: self.0.as_raw_fd(), events, revents: 0 };
                    // SAFETY: `interest` is one valid entry.
                    unsafe { libc::poll(&mut interest, 1, -1) };
                }
                result => return result,
            }
        }
    }
}

impl<T: AsRawFd + Read> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(libc::POLLIN, |stream| stream.read(buffer))
    }
}

impl<T: AsRawFd + Write> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(libc::POLLOUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.when_ready(libc::POLLOUT, Write::flush)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    #[test]
    fn nothing_is_lost_between_non_blocking_streams() {
        let (reader, writer) = UnixStream::pair().unwrap();
        [&reader, &writer].iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
        let writing = thread::spawn(|| Blocking(writer).write_all(&vec![7; 4 << 20]));
        assert_eq!(io::copy(&mut Blocking(reader), &mut io::sink()).unwrap(), 4 << 20);
        writing.join().unwrap().unwrap();
    }
}
