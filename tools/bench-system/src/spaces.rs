//! Switching address spaces, and GUPS: batches of random updates to a table that is reached one window at a time.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::ptr::with_exposed_provenance_mut;

use fastrand::Rng;
use libtwz::abi::Protection;
use spacejmp::{ADDRESSES, Attachment, Segment, Space, Terms};

use crate::meter::{Cost, Meter, Result, Row};
use crate::system::{self, Child, Memory, PAGE};

pub const ROWS: &[Row] = &[
    ("switch, 4 KiB", |meter| switch(meter, PAGE, None)),
    ("switch, 256 MiB", |meter| switch(meter, WINDOW, None)),
    ("switch, 64 GiB", |meter| switch(meter, 64 << 30, None)),
    ("switch, locked for reading", |meter| switch(meter, PAGE, Some(Protection::READ))),
    ("switch, locked for writing", |meter| switch(meter, PAGE, Some(Protection::READ_WRITE))),
    ("GUPS, 16 updates, switching", switching::<16>),
    ("GUPS, 16 updates, remapping", remapping::<16>),
    ("GUPS, 16 updates, processes", processes::<16>),
    ("GUPS, 64 updates, switching", switching::<64>),
    ("GUPS, 64 updates, remapping", remapping::<64>),
    ("GUPS, 64 updates, processes", processes::<64>),
];

const WINDOW: usize = 256 << 20;
const WINDOWS: usize = 3;
const BATCHES: usize = 2000;

fn base() -> *mut u8 {
    with_exposed_provenance_mut(ADDRESSES.start as usize)
}

fn enter(space: &Attachment) -> Result {
    // SAFETY: segments are reached only through raw pointers.
    Ok(unsafe { space.switch() }.map(drop)?)
}

/// A space with one segment, in which every page is in use, or of a very large one as many as a window has.
fn attached(size: usize, lock: Option<Protection>) -> Result<Attachment> {
    let terms = Terms { is_lockable: lock.is_some(), ..Terms::default() };
    let segment = Segment::alloc("/tmp/segment", ADDRESSES.start, size as u64, terms)?;
    let space = Space::create("/tmp/space", Protection::empty())?;
    ["/tmp/segment", "/tmp/space"].into_iter().try_for_each(fs::remove_file)?;
    space.add(&segment, lock.unwrap_or(Protection::READ_WRITE))?;
    let attached = space.attach()?;
    enter(&attached)?;
    for offset in (0..size).step_by(PAGE * size.div_ceil(WINDOW)).filter(|_| lock.is_none()) {
        // SAFETY: the byte is in the segment.
        unsafe { base().add(offset).write_volatile(1) };
    }
    enter(&Attachment::primary()).map(|()| attached)
}

fn switch(meter: Meter, size: usize, lock: Option<Protection>) -> Result {
    if !system::is_licorice() {
        return Ok(());
    }
    let spaces = [attached(size, lock)?, attached(size, lock)?];
    meter.batches(1, BATCHES, |cost| {
        cost.add(|| (0..BATCHES).try_for_each(|round| enter(&spaces[round % 2])))
    })?;
    enter(&Attachment::primary())
}

/// Adds to the upper half of each of these words of a window. Says whether all of them had been added to before.
///
/// # Safety
///
/// `window` must be one.
unsafe fn update(window: *mut u8, words: &[u32]) -> bool {
    words.iter().fold(true, |were_set, &word| {
        // SAFETY: the caller's promise, and the offset is kept inside.
        let word = unsafe { &mut *window.cast::<u64>().add(word as usize % (WINDOW / 8)) };
        *word += 1 << 32;
        were_set & (*word >= 2 << 32)
    })
}

/// `apply` does [`update`] in the window with that number, which is never the last one again. The same batches are applied twice,
/// and the second time is measured and must find the first's work.
fn gups<const N: usize>(meter: Meter, mut apply: impl FnMut(usize, &[u32; N]) -> Result<bool>) -> Result {
    let mut pass = || {
        let (mut random, mut window) = (Rng::with_seed(1), 0);
        (0..BATCHES).try_fold(true, |were_set, _| {
            window = (window + random.usize(1..WINDOWS)) % WINDOWS;
            Ok(were_set & apply(window, &[(); N].map(|()| random.u32(..)))?)
        })
    };
    let mut cost = Cost::default();
    if pass()? || !cost.add(pass)? {
        return Err("updates have been lost".into());
    }
    meter.report("", cost, BATCHES);
    Ok(())
}

fn switching<const N: usize>(meter: Meter) -> Result {
    if !system::is_licorice() {
        return Ok(());
    }
    let spaces = (0..WINDOWS).map(|_| attached(WINDOW, None)).collect::<Result<Vec<Attachment>>>()?;
    // SAFETY: each space has a window there.
    gups::<N>(meter, |window, words| enter(&spaces[window]).map(|()| unsafe { update(base(), words) }))?;
    enter(&Attachment::primary())
}

fn remapping<const N: usize>(meter: Meter) -> Result {
    let file = |_| {
        let file = File::options().read(true).write(true).create_new(true).open("/tmp/window")?;
        fs::remove_file("/tmp/window").and_then(|()| file.set_len(WINDOW as u64))?;
        Memory::map(Some(&file), WINDOW).map(|memory| memory.touch()).map(|()| file)
    };
    let files = (0..WINDOWS).map(file).collect::<Result<Vec<File>>>()?;
    gups::<N>(meter, |window, words| {
        // SAFETY: the mapping is a window.
        Memory::map(Some(&files[window]), WINDOW).map(|it| unsafe { update(it.start(), words) })
    })
}

/// A process that has one window.
fn serve<const N: usize>(mut requests: PipeReader, mut replies: PipeWriter) -> Result {
    let (memory, mut bytes) = (Memory::map(None, WINDOW)?, [[0; 4]; N]);
    memory.touch();
    while requests.read_exact(bytes.as_flattened_mut()).is_ok() {
        // SAFETY: the mapping is a window.
        replies.write_all(&[unsafe { update(memory.start(), &bytes.map(u32::from_le_bytes)) }.into()])?;
    }
    Ok(())
}

fn processes<const N: usize>(meter: Meter) -> Result {
    let mut workers: Vec<(PipeWriter, PipeReader, Child)> = Vec::new();
    for _ in 0..WINDOWS {
        let ((requests, to_worker), (from_worker, replies)) = (io::pipe()?, io::pipe()?);
        let mut to_worker = Some(to_worker);
        let child = Child::fork(|| {
            // A worker ends when the last writer of its pipe has gone.
            (to_worker, workers) = (None, Vec::new());
            serve::<N>(requests, replies)
        })?;
        workers.push((to_worker.ok_or("no pipe")?, from_worker, child));
    }
    gups::<N>(meter, |window, words| {
        let ((requests, replies, _), mut reply) = (&mut workers[window], [0]);
        requests.write_all(words.map(u32::to_le_bytes).as_flattened())?;
        Ok(replies.read_exact(&mut reply).map(|()| reply == [1])?)
    })?;
    workers.into_iter().try_for_each(|(requests, _, child)| {
        drop(requests);
        child.wait()
    })
}
