//! The messages in each direction, and their encoding.

use crate::{Decoder, Error, Frame, WindowSize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToGuest<'a> {
    Input(&'a [u8]),
    EndOfInput,
    Resize(WindowSize),
    PowerOff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToHost<'a> {
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    /// The last input has been passed on. If nobody reads it, this never comes.
    InputTaken,
    /// What follows is the job's next path: one entry, or a problem.
    NextPath,
    /// Opens an entry in the open folder; its content follows, up to the matching [`Close`](Self::Close).
    /// The name of a path's top entry means nothing.
    Open {
        kind: Kind,
        mode: u16,
        name: &'a [u8],
    },
    /// More of the open file, or of the open link's target.
    Data(&'a [u8]),
    Close,
    /// Something that the job asked for was not done. The text says what and why.
    Problem(&'a [u8]),
    /// The job's status, as a shell reports it.
    Exit(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Symlink,
}

impl<'a> ToGuest<'a> {
    pub fn encode(self) -> Result<Frame, Error> {
        match self {
            Self::Input(bytes) => Frame::new(b'i', &[bytes]),
            Self::EndOfInput => Frame::new(b'z', &[]),
            Self::Resize(size) => Frame::new(b'w', &[&size.rows.to_le_bytes(), &size.columns.to_le_bytes()]),
            Self::PowerOff => Frame::new(b'p', &[]),
        }
    }

    /// The next message, if all of it has arrived.
    pub fn decode(decoder: &'a mut Decoder) -> Result<Option<Self>, Error> {
        let Some(frame) = decoder.take()? else { return Ok(None) };
        Ok(Some(match frame {
            (b'i', bytes) => Self::Input(bytes),
            (b'z', []) => Self::EndOfInput,
            (b'w', &[a, b, c, d]) => Self::Resize(WindowSize {
                rows: u16::from_le_bytes([a, b]),
                columns: u16::from_le_bytes([c, d]),
            }),
            (b'p', []) => Self::PowerOff,
            (tag, _) => return Err(Error::BadMessage(tag)),
        }))
    }
}

impl<'a> ToHost<'a> {
    pub fn encode(self) -> Result<Frame, Error> {
        match self {
            Self::Stdout(bytes) => Frame::new(b'O', &[bytes]),
            Self::Stderr(bytes) => Frame::new(b'E', &[bytes]),
            Self::InputTaken => Frame::new(b'T', &[]),
            Self::NextPath => Frame::new(b'N', &[]),
            Self::Open { kind, mode, name } => Frame::new(b'(', &[&[kind as u8], &mode.to_le_bytes(), name]),
            Self::Data(bytes) => Frame::new(b'D', &[bytes]),
            Self::Close => Frame::new(b')', &[]),
            Self::Problem(text) => Frame::new(b'P', &[text]),
            Self::Exit(status) => Frame::new(b'X', &[&[status]]),
        }
    }

    /// The next message, if all of it has arrived.
    pub fn decode(decoder: &'a mut Decoder) -> Result<Option<Self>, Error> {
        let Some(frame) = decoder.take()? else { return Ok(None) };
        Ok(Some(match frame {
            (b'O', bytes) => Self::Stdout(bytes),
            (b'E', bytes) => Self::Stderr(bytes),
            (b'T', []) => Self::InputTaken,
            (b'N', []) => Self::NextPath,
            (tag @ b'(', &[kind, low, high, ref name @ ..]) => {
                let mut kinds = [Kind::File, Kind::Folder, Kind::Symlink].into_iter();
                let kind = kinds.find(|known| *known as u8 == kind).ok_or(Error::BadMessage(tag))?;
                Self::Open { kind, mode: u16::from_le_bytes([low, high]), name }
            }
            (b'D', bytes) => Self::Data(bytes),
            (b')', []) => Self::Close,
            (b'P', text) => Self::Problem(text),
            (b'X', &[status]) => Self::Exit(status),
            (tag, _) => return Err(Error::BadMessage(tag)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;
    use crate::MAX_PAYLOAD;

    /// Gives `decoder` up to `most` bytes from the front of `stream`.
    fn feed(decoder: &mut Decoder, stream: &mut &[u8], most: usize) {
        let count = decoder.fill(|room| {
            let count = room.len().min(stream.len()).min(most);
            room[..count].copy_from_slice(stream.split_off(..count).unwrap());
            Ok::<_, ()>(count)
        });
        assert_ne!(count, Ok(0));
    }

    #[test]
    fn messages_to_the_host_survive_any_division_of_the_stream() {
        let messages = [
            ToHost::Stdout(&[0xff; MAX_PAYLOAD]),
            ToHost::Stderr(b""),
            ToHost::InputTaken,
            ToHost::NextPath,
            ToHost::Open { kind: Kind::Symlink, mode: 0o1777, name: b"name" },
            ToHost::Data(&[0; MAX_PAYLOAD]),
            ToHost::Close,
            ToHost::Problem(b"why"),
            ToHost::Exit(137),
        ];
        let bytes: Vec<u8> =
            messages.iter().flat_map(|message| message.encode().unwrap().bytes().to_vec()).collect();
        for most in [1, 2, 7, MAX_PAYLOAD, usize::MAX] {
            let (mut decoder, mut stream, mut expected) = (Decoder::default(), &bytes[..], messages.iter());
            while !stream.is_empty() {
                feed(&mut decoder, &mut stream, most);
                while let Some(message) = ToHost::decode(&mut decoder).unwrap() {
                    assert_eq!(Some(&message), expected.next());
                }
            }
            assert_eq!(expected.next(), None);
        }
    }

    #[test]
    fn messages_to_the_guest_decode_to_themselves() {
        let resize = ToGuest::Resize(WindowSize { rows: 300, columns: 1000 });
        let mut decoder = Decoder::default();
        for message in [ToGuest::Input(b"\0\n"), ToGuest::EndOfInput, resize, ToGuest::PowerOff] {
            feed(&mut decoder, &mut message.encode().unwrap().bytes(), usize::MAX);
            assert_eq!(ToGuest::decode(&mut decoder), Ok(Some(message)));
        }
    }

    #[test]
    fn malformed_frames_are_errors() {
        for (mut stream, error) in [
            (&b"?\0\0"[..], Error::BadMessage(b'?')),
            (b"X\0\0", Error::BadMessage(b'X')),
            (b"(\x03\0\x09\0\0", Error::BadMessage(b'(')),
            (b"O\xff\xff", Error::TooLong(0xffff)),
        ] {
            let mut decoder = Decoder::default();
            feed(&mut decoder, &mut stream, usize::MAX);
            assert_eq!(ToHost::decode(&mut decoder), Err(error));
        }
        assert_eq!(ToHost::Data(&[0; MAX_PAYLOAD + 1]).encode().err(), Some(Error::TooLong(MAX_PAYLOAD + 1)));
    }
}
