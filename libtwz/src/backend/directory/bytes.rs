//! Copying and zeroing ranges of sparse files, so that holes stay holes.

use core::ops::Range;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::vec::Vec;
use std::{io, vec};

use super::os;

const CHUNK: u64 = 256 << 10;

fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(CHUNK as usize).map(move |start| start..range.end.min(start + CHUNK))
}

/// The parts of `range` that may hold anything but zeros, in pieces of at most [`CHUNK`] bytes.
fn data(file: &File, mut range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut pieces = Vec::new();
    while let Some(run) = os::next_run(file, range.clone())? {
        range.start = run.end;
        pieces.extend(chunks(run));
    }
    Ok(pieces)
}

pub fn zero(file: &File, range: Range<u64>) -> io::Result<()> {
    if os::punch(file, range.clone())? {
        return Ok(());
    }
    let zeros = vec![0; CHUNK as usize];
    let clear =
        |piece: Range<u64>| file.write_all_at(&zeros[..(piece.end - piece.start) as usize], piece.start);
    data(file, range)?.into_iter().try_for_each(clear)
}

/// Does only the part of [`copy`] that frees room, between two different files.
pub fn copy_holes(source: &File, range: Range<u64>, target: &File, offset: u64) -> io::Result<()> {
    let (moved, mut start) = (|place: u64| place - range.start + offset, range.start);
    for piece in data(source, range.clone())? {
        zero(target, moved(start)..moved(piece.start))?;
        start = piece.end;
    }
    zero(target, moved(start)..moved(range.end))
}

/// Copies `range` of `source` to `offset` of `target`, as `memmove` would if they are one file.
pub fn copy(source: &File, range: Range<u64>, target: &File, offset: u64) -> io::Result<()> {
    let (mut steps, mut end) = (Vec::new(), range.start);
    for piece in data(source, range.clone())? {
        steps.extend([(end..piece.start, false), (piece.clone(), true)]);
        end = piece.end;
    }
    steps.push((end..range.end, false));
    if offset > range.start {
        steps.reverse();
    }
    let (moved, mut buffer) = (|place: u64| place - range.start + offset, Vec::new());
    for (piece, has_data) in steps {
        if has_data {
            buffer.resize((piece.end - piece.start) as usize, 0);
            source.read_exact_at(&mut buffer, piece.start)?;
            target.write_all_at(&buffer, moved(piece.start))?;
        } else {
            zero(target, moved(piece.start)..moved(piece.end))?;
        }
    }
    Ok(())
}
