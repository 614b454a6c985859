//! Transactions and allocations, each durable when it returns.

use libtwz::{BaseType, Cell, IPtr, Invariant, Object, Result};

use crate::{DURABLE_ROUNDS, OURS, measure, persistent};

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Ledger {
    lines: [[Cell<u64>; 8]; 4],
    records: [IPtr<[u64; 8]>; DURABLE_ROUNDS],
}

fn increment(ledger: &Object<Ledger>, lines: usize) -> Result<()> {
    ledger.tx(|tx| ledger.lines[..lines].iter().try_for_each(|line| line[0].update(tx, |n| n + 1).map(drop)))
}

pub fn run() -> Result<()> {
    let ledger = persistent::<Ledger>()?;
    measure("transaction, one word", OURS, DURABLE_ROUNDS, |_| increment(&ledger, 1))?;
    measure("transaction, a word in each of four lines", OURS, DURABLE_ROUNDS, |_| increment(&ledger, 4))?;
    assert_eq!(ledger.lines[0][0].get(), 2 * DURABLE_ROUNDS as u64, "a transaction was lost");

    let allocate = |round: usize| ledger.records[round].alloc([round as u64; 8]).map(drop);
    // The first pass takes the page faults.
    (0..DURABLE_ROUNDS).try_for_each(allocate)?;
    measure("unlink and free 64 bytes", OURS, DURABLE_ROUNDS, |round| ledger.records[round].free())?;
    measure("allocate, construct and link 64 bytes", OURS, DURABLE_ROUNDS, allocate)
}
