//! Where the guest's input comes from, and the key sequence that quits.

use std::io::{self, Read};
use std::sync::mpsc;
use std::{iter, mem, thread};

use hostlink::MAX_PAYLOAD;

use crate::host::blocking::Blocking;

/// Ctrl-], as in telnet. The shell's line editor needs QEMU's Ctrl-A.
const ESCAPE: u8 = 0x1d;
const QUIT: u8 = b'q';
pub const HOW_TO_QUIT: &str = "Ctrl-] then q";

#[derive(Clone, Debug)]
pub enum Input {
    Bytes(Vec<u8>),
    /// xtask's standard input, read only as fast as the guest takes it.
    Stdin,
    /// xtask's terminal, joined to one in the guest.
    Terminal,
}

impl Input {
    /// The input, in pieces that fit a message. `quit` is called if the user types the sequence for it.
    pub(super) fn pieces(
        &self,
        quit: impl FnOnce() + Send + 'static,
    ) -> Box<dyn Iterator<Item = Vec<u8>> + Send> {
        match self {
            Self::Bytes(bytes) => Box::new(pieces_of(io::Cursor::new(bytes.clone()))),
            Self::Stdin => Box::new(pieces_of(Blocking(io::stdin()))),
            Self::Terminal => {
                // Keys are read even while a hung guest takes none, or the user could not quit.
                let (sender, receiver) = mpsc::channel();
                thread::spawn(move || {
                    let mut filter = EscapeFilter::default();
                    for keys in pieces_of(Blocking(io::stdin())).map_while(|keys| filter.pass(&keys)) {
                        keys.chunks(MAX_PAYLOAD).for_each(|piece| drop(sender.send(piece.to_vec())));
                    }
                    // The terminal's end, when it hangs up, counts as quitting too.
                    quit();
                });
                Box::new(receiver.into_iter())
            }
        }
    }
}

/// An error ends the input, as a command would see it if it read the source itself.
fn pieces_of(mut source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    iter::from_fn(move || {
        let mut piece = [0; MAX_PAYLOAD];
        let count = source.read(&mut piece).ok().filter(|count| *count > 0)?;
        Some(piece[..count].to_vec())
    })
}

#[derive(Default)]
struct EscapeFilter {
    after_escape: bool,
}

impl EscapeFilter {
    /// What of `keys` goes to the guest, or `None` to quit.
    fn pass(&mut self, keys: &[u8]) -> Option<Vec<u8>> {
        let mut passed = Vec::new();
        for &key in keys {
            match (mem::take(&mut self.after_escape), key) {
                (true, QUIT) => return None,
                (true, ESCAPE) => passed.push(ESCAPE),
                (true, _) => passed.extend([ESCAPE, key]),
                (false, ESCAPE) => self.after_escape = true,
                (false, _) => passed.push(key),
            }
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_escape_key_and_q_quit_even_when_typed_apart() {
        let mut filter = EscapeFilter::default();
        assert_eq!(filter.pass(b"q\x03\x1d").unwrap(), b"q\x03");
        assert_eq!(filter.pass(b"q"), None);
    }

    #[test]
    fn the_escape_key_can_still_reach_the_guest() {
        assert_eq!(EscapeFilter::default().pass(b"\x1d\x1dq\x1dx").unwrap(), b"\x1dq\x1dx");
    }
}
