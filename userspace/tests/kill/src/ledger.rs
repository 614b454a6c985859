//! Runs transactions across two objects: writes small and large, allocations, frees, a savepoint that is rolled back,
//! and a third object that is replaced now and then.

use libtwz::object::id_of;
use libtwz::{BaseType, Cell, IPtr, Invariant, Object, Tx};

use crate::{Result, Work, scramble};

const ACCOUNTS: usize = 16;
const TABLE_CELLS: usize = 1500;
/// Every so many steps the table is rewritten, and the note replaced.
const TABLE_PERIOD: u64 = 16;
const NOTE_PERIOD: u64 = 4;

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Debits {
    steps: Cell<u64>,
    accounts: [Cell<u64>; ACCOUNTS],
    /// The last step that each account had.
    receipts: [IPtr<Receipt>; ACCOUNTS],
    credits: IPtr<Credits>,
    note: IPtr<Note>,
}

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Credits {
    accounts: [Cell<u64>; ACCOUNTS],
    table: [Cell<u64>; TABLE_CELLS],
}

#[derive(Invariant)]
#[repr(C)]
struct Receipt {
    step: u64,
}

#[derive(Invariant, BaseType)]
#[repr(C)]
struct Note {
    step: u64,
}

/// All that the objects hold.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    debits: [u64; ACCOUNTS],
    credits: [u64; ACCOUNTS],
    receipts: [Option<u64>; ACCOUNTS],
    note: Option<u64>,
    /// The values in the table, with a run of equal ones counted once.
    table: Vec<u64>,
}

/// Which accounts a step moves how much between.
fn transfer(step: u64) -> (usize, usize, u64) {
    (
        scramble(step, 0) as usize % ACCOUNTS,
        scramble(step, 1) as usize % ACCOUNTS,
        1 + scramble(step, 2) % 1000,
    )
}

impl Summary {
    fn after(steps: u64) -> Self {
        let last = |period| steps.checked_sub(1).map(|step| step / period * period);
        let table = vec![last(TABLE_PERIOD).map_or(0, |step| step + 1)];
        let mut summary = Self { note: last(NOTE_PERIOD), table, ..Self::default() };
        for step in 0..steps {
            let (from, to, amount) = transfer(step);
            summary.debits[from] += amount;
            summary.credits[to] += amount;
            summary.receipts[from] = Some(step);
        }
        summary
    }

    fn of(debits: &Debits, credits: &Credits) -> Result<Self> {
        let mut summary = Self {
            debits: debits.accounts.each_ref().map(Cell::get),
            credits: credits.accounts.each_ref().map(Cell::get),
            note: debits.note.load()?.map(|note| note.step),
            table: credits.table.iter().map(Cell::get).collect(),
            ..Self::default()
        };
        summary.table.dedup();
        for (step, receipt) in summary.receipts.iter_mut().zip(&debits.receipts) {
            *step = receipt.load()?.map(|receipt| receipt.step);
        }
        Ok(summary)
    }
}

pub struct Ledger(Object<Debits>);

impl Work for Ledger {
    fn recover(_: u64) -> Result<(Self, u64)> {
        let debits = Object::open_or_create("debits", Debits::default)?;
        if debits.credits.is_null() {
            debits.tx(|tx| debits.credits.store(tx, &tx.create_zeroed::<_, Credits>(&debits.credits)?))?;
        }
        let (steps, credits) = (debits.steps.get(), debits.credits.load()?.ok_or("the credits are gone")?);
        let (found, expected) = (Summary::of(&debits, credits)?, Summary::after(steps));
        if found != expected {
            return Err(format!("after {steps} steps the objects hold {found:?}, not {expected:?}").into());
        }
        let (allocated, reachable) = (debits.check()?.allocations, found.receipts.iter().flatten().count());
        if allocated != reachable as u64 {
            return Err(format!("{allocated} receipts are allocated, and {reachable} can be reached").into());
        }
        Ok((Self(debits), steps))
    }

    fn step(&mut self, done: u64) -> Result<()> {
        let credits = self.0.credits.load()?.ok_or("the credits are gone")?;
        Ok(self.0.tx(|tx| book(tx, &self.0, credits, done))?)
    }
}

fn book(tx: &Tx, debits: &Debits, credits: &Credits, step: u64) -> libtwz::Result<()> {
    let (from, to, amount) = transfer(step);
    debits.accounts[from].update(tx, |sum| sum + amount)?;
    credits.accounts[to].update(tx, |sum| sum + amount)?;

    let receipt = &debits.receipts[from];
    receipt.free()?;
    receipt.alloc(Receipt { step })?;

    let undone = tx.try_nested(|tx| -> Result<()> {
        debits.accounts[to].set(tx, u64::MAX)?;
        Err("a change of mind".into())
    });
    assert!(undone.is_err());

    if step.is_multiple_of(TABLE_PERIOD) {
        credits.table.iter().try_for_each(|cell| cell.set(tx, step + 1))?;
    }
    if step.is_multiple_of(NOTE_PERIOD) {
        if let Some(old) = debits.note.load()? {
            tx.release(debits, id_of(old)?)?;
        }
        debits.note.store(tx, &tx.create(debits, Note { step })?)?;
    }
    debits.steps.set(tx, step + 1)
}
