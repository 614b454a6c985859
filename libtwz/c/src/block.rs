//! The blocks that a thread is in: transactions, savepoints and reads.
//!
//! C code may overlook a failure, and take a pointer that could not be followed for the end of a list. So the
//! innermost block remembers the first failure of any call that belongs to it, and then cannot commit.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use libtwz::object::Untyped;
use libtwz::tx::raw::{self, Ending, Level, Reading};
use libtwz::{Object, Tx, try_transaction};

use crate::argument::{Opaque, Place};
use crate::failure::{AGAIN, Failure, INVALID, NO_TRANSACTION, OK, Result, code};
use crate::object;

/// After this many spoiled runs, a reader that may take the lock does so.
const PATIENCE: u32 = 8;

enum Kind {
    Transaction(Level),
    /// A read that was spoiled so often that it has become a transaction.
    LockedRead(Level),
    Read {
        reading: Reading<'static>,
        spoiled: u32,
    },
    /// It could not even begin.
    Failed,
}

struct Block {
    kind: Kind,
    failure: Option<Failure>,
    /// The objects that it has created, which are closed unless it commits. C may close them sooner, so these handles
    /// keep other objects from getting their addresses.
    created: Vec<Object<Untyped>>,
}

thread_local! {
    /// It has no destructor, so that C's own may run transactions while the thread ends. See [`with_blocks`].
    static BLOCKS: RefCell<ManuallyDrop<Vec<Block>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// How often the read that is about to run again has been spoiled.
    static SPOILED: Cell<u32> = const { Cell::new(0) };
}

/// Lends the stack of blocks, innermost last, and frees it whenever it is empty.
fn with_blocks<R>(use_them: impl FnOnce(&mut Vec<Block>) -> R) -> R {
    BLOCKS.with_borrow_mut(|blocks| {
        let outcome = use_them(blocks);
        if blocks.is_empty() {
            blocks.shrink_to_fit();
        }
        outcome
    })
}

/// Runs a call that belongs to the innermost block, if there is one.
#[inline]
pub fn noting_failure<R>(call: impl FnOnce() -> Result<R>) -> Result<R> {
    call().inspect_err(|failure| {
        with_blocks(|blocks| blocks.last_mut().map(|block| *block.failure.get_or_insert(*failure)));
    })
}

/// Runs a call in the thread's transaction, unless its block has failed already.
pub fn in_transaction<R>(call: impl FnOnce(&Tx) -> Result<R>) -> Result<R> {
    noting_failure(|| match with_blocks(|blocks| blocks.last()?.failure) {
        Some(Failure(code)) => Err(Failure::of(code)),
        None if raw::in_transaction() => raw::with_current(call),
        None => Err(Failure::new(NO_TRANSACTION, "")),
    })
}

/// Runs a call in the thread's transaction, or else in one of its own on the object of `place`.
pub fn atomically<R>(place: Place, call: impl Fn(&Tx) -> Result<R>) -> Result<R> {
    if raw::in_transaction() {
        return in_transaction(call);
    }
    noting_failure(|| {
        try_transaction(|tx| {
            tx.lock(place.checked()?)?;
            call(tx)
        })
    })
}

/// Has a new handle closed if the innermost block, or one around it, is rolled back.
pub fn own(object: Object<Untyped>) {
    with_blocks(|blocks| blocks.last_mut().map(|block| block.created.push(object)));
}

/// Enters a block, which `begin` then gives its kind.
fn enter(begin: impl FnOnce(&mut Kind) -> Result<()>) -> c_int {
    let mut kind = Kind::Failed;
    let outcome = begin(&mut kind);
    with_blocks(|blocks| blocks.push(Block { kind, failure: outcome.err(), created: Vec::new() }));
    code(|| outcome)
}

/// A transaction that is to run again may still hold locks, so its level begins whatever the place is.
fn begin_transaction(place: Place, kind: &mut Kind, make: fn(Level) -> Kind) -> Result<()> {
    let place: &Opaque = place.checked().unwrap_or(&[]);
    let is_nested = raw::in_transaction();
    raw::with_current(|tx| {
        *kind = make(tx.begin()?);
        Ok(if is_nested { tx.claim(place) } else { tx.lock(place) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_tx_begin(place: Place) -> c_int {
    enter(|kind| begin_transaction(place, kind, Kind::Transaction))
}

#[unsafe(no_mangle)]
extern "C" fn twz_read_begin(place: Place) -> c_int {
    enter(|kind| {
        let spoiled = SPOILED.take();
        if spoiled >= PATIENCE && place.checked().map_or(Ok(true), raw::is_writable)? {
            return begin_transaction(place, kind, Kind::LockedRead);
        }
        *kind = Kind::Read { reading: Reading::begin(place.checked()?)?, spoiled };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn twz_block_end(reason: c_int) -> c_int {
    code(|| {
        let block = with_blocks(Vec::pop).ok_or_else(|| Failure::new(NO_TRANSACTION, ""))?;
        let reason = if reason == AGAIN { INVALID } else { reason };
        let outcome = end(block.kind, block.failure.map_or(reason, |failure| failure.0));
        block.created.into_iter().for_each(if outcome.is_ok() { own } else { object::close });
        outcome
    })
}

fn end(kind: Kind, status: c_int) -> Result<()> {
    let end_level = |level| raw::with_current(|tx| tx.end(level, status == OK)).map(|it| it == Ending::Again);
    let runs_again = match kind {
        Kind::Transaction(level) => end_level(level)?,
        Kind::LockedRead(level) => {
            // It may still hold its locks, so the next run must be a transaction too.
            let runs_again = end_level(level)?;
            SPOILED.set(if runs_again { PATIENCE } else { 0 });
            runs_again
        }
        Kind::Read { reading, spoiled } if !reading.is_valid() => {
            SPOILED.set(spoiled.saturating_add(1));
            true
        }
        Kind::Read { .. } | Kind::Failed => false,
    };
    match status {
        _ if runs_again => Err(Failure(AGAIN)),
        OK => Ok(()),
        _ => Err(Failure::of(status)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn twz_block_cancel() {
    let Some(block) = with_blocks(Vec::pop) else { return };
    if let Kind::Transaction(level) | Kind::LockedRead(level) = block.kind {
        raw::with_current(|tx| tx.cancel(level));
    }
    block.created.into_iter().for_each(object::close);
}
