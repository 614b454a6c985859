//! A terminal's settings, in the layout that Linux's `TCGETS` uses.

use linux_raw_sys::general::{
    B38400, CREAD, CS8, ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ICANON, ICRNL, IEXTEN, ISIG, IXON, ONLCR, OPOST,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Termios {
    pub input: u32,
    pub output: u32,
    pub control: u32,
    pub local: u32,
    pub line: u8,
    pub characters: [u8; 19],
}

impl Termios {
    pub const DEFAULT: Self = Self {
        input: ICRNL | IXON,
        output: OPOST | ONLCR,
        control: B38400 | CS8 | CREAD,
        local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
        line: 0,
        characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
    };

    pub fn has_input(&self, flags: u32) -> bool {
        self.input & flags == flags
    }

    pub fn has_output(&self, flags: u32) -> bool {
        self.output & flags == flags
    }

    pub fn has_local(&self, flags: u32) -> bool {
        self.local & flags == flags
    }

    /// The control character at `index`, which is one of Linux's `V` constants.
    pub fn character(&self, index: u32) -> u8 {
        self.characters[index as usize]
    }

    /// Whether `byte` is that control character. Zero turns one off.
    pub fn is(&self, index: u32, byte: u8) -> bool {
        byte != 0 && self.character(index) == byte
    }
}
