//! libtwz across objects: creation, transactions in several, ties and the FOT.

use anyhow::Result;
use libtwz::object::{Builder, FotEntry, Target, Usage};
use libtwz::{BaseType, Cell, IPtr, Invariant, Object, Tx, sys, transaction};
use licorice_abi::ObjectId;

use super::transactions::{aborted, commit, open, stored};
use crate::{Scenario, Script};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("libtwz/create", create).frames(64),
    Scenario::new("libtwz/fot", fot).frames(64),
    Scenario::new("libtwz/ties", ties).frames(64),
    Scenario::new("libtwz/release", release).frames(64),
    Scenario::new("libtwz/group", |script| group(script, [0, 1, 2], false)).frames(64),
    Scenario::new("libtwz/group-reversed", |script| group(script, [2, 1, 0], false)).frames(64),
    Scenario::new("libtwz/group-moving-on", |script| group(script, [1, 0, 2], true)).frames(64),
];

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Account {
    balance: Cell<u64>,
    others: [IPtr<Account>; 2],
    note: IPtr<u64>,
    /// No observer looks at it.
    scratch: Cell<u64>,
}

fn account(balance: u64) -> Account {
    Account { balance: balance.into(), ..Account::default() }
}

#[derive(Debug, PartialEq)]
struct Contents {
    balance: u64,
    note: Option<u64>,
    /// The balances that the pointers lead to.
    others: Vec<Option<u64>>,
    /// Each FOT entry's name, if it has one.
    fot: Vec<Option<String>>,
    usage: Usage,
}

fn observe(id: ObjectId) -> Result<Contents> {
    let object = open::<Account>(id)?;
    let balance = |other: &IPtr<Account>| Ok(other.load()?.map(|other| other.balance.get()));
    let name = |(_, entry): (u32, libtwz::Result<FotEntry>)| match entry? {
        FotEntry::Name { name, .. } => Ok(Some(name.to_string())),
        _ => Ok(None),
    };
    Ok(Contents {
        balance: object.balance.get(),
        note: object.note.load()?.copied(),
        // There are no paths here, so an entry with one cannot be followed.
        others: object
            .others
            .iter()
            .map(balance)
            .map(|found: Result<_>| found.unwrap_or(Some(u64::MAX)))
            .collect(),
        fot: object.fot().map(name).collect::<Result<_>>()?,
        usage: object.check()?,
    })
}

/// An object is there whole or not at all, and one that nothing keeps is not there.
fn create(script: Script<'_>) -> Result<()> {
    let mut steps = script.start(Vec::new(), || {
        let (root, mut ids) = (sys::system_info(Default::default())?.store_root, [ObjectId::NONE; 8]);
        let count = sys::object_list(ObjectId::NONE, &mut ids)?;
        ids[..count].iter().filter(|&&id| id != root).map(|&id| Ok(observe(id)?.balance)).collect()
    });
    steps.atomic(vec![], || Ok(Builder::new().persistent().create(account(1)).map(drop)?))?;
    steps.atomic(vec![2], || Ok(Builder::new().persistent().until_deleted().create(account(2)).map(drop)?))
}

fn fot(script: Script<'_>) -> Result<()> {
    let lasting = |balance| Builder::new().persistent().until_deleted().create(account(balance));
    let (root, first, second) = (lasting(0)?, lasting(1)?, lasting(2)?);
    let id = root.id();
    let mut steps = script.start(observe(id)?, move || observe(id));
    steps.atomic(observe(id)?, || aborted(|tx| root.others[0].store(tx, &second)))?;
    commit(&mut steps, |tx| root.others.iter().try_for_each(|other| other.store(tx, &first)))?;
    for target in [Target::id(second.id()), Target::path("/some/name"), Target::id(first.id())] {
        commit(&mut steps, |tx| root.others[0].retarget(tx, target))?;
    }
    commit(&mut steps, |tx| root.others[1].bind(tx, Target::path("/another/name")))
}

/// Objects come and go with the pointers to them. The simulator finds any that leak.
fn ties(script: Script<'_>) -> Result<()> {
    let root = stored::<Account>()?;
    let id = root.id();
    let mut steps = script.start(observe(id)?, move || observe(id));
    // Only the handle keeps the child until it is tied, so the pointer is followed by the observer alone.
    let create = |tx: &Tx, index: usize| {
        let child = tx.create(&root, account(5))?;
        // A zero in the head is a word that recovery's own head must not supply.
        root.balance.set(tx, 0)?;
        root.others[index].store(tx, &child).map(|()| child)
    };
    let first = steps.observed(|| Ok(root.tx(|tx| create(tx, 0))?.id()))?;
    steps.atomic(observe(id)?, || aborted(|tx| create(tx, 1).map(drop)))?;
    commit(&mut steps, |tx| create(tx, 1)?.balance.set(tx, 6))?;
    commit(&mut steps, |tx| root.others[0].clear(tx).and(tx.release(&*root, first)))
}

/// Whoever finishes a killed release must not end the object while a cut could still bring its pointer back.
fn release(script: Script<'_>) -> Result<()> {
    let root = stored::<Account>()?;
    let child = root.tx(|tx| {
        let child = tx.create(&root, account(5))?;
        root.others[0].store(tx, &child).map(|()| child.id())
    })?;
    let id = root.id();
    let mut steps = script.start(observe(id)?, move || observe(id));
    commit(&mut steps, |tx| root.others[0].clear(tx).and(tx.release(&root, child)))
}

/// Transactions in three persistent objects and a volatile one, which recover in `order`.
///
/// With `moves_on`, each takes part in a further transaction of several objects before the next one recovers.
fn group(script: Script<'_>, order: [usize; 3], moves_on: bool) -> Result<()> {
    let accounts = [stored::<Account>()?, stored()?, stored()?];
    let ids = accounts.each_ref().map(Object::id);
    let observe_one = move |id| {
        let contents = observe(id)?;
        if moves_on {
            let pair = [open::<Account>(id)?, Object::create(account(0))?];
            transaction(|tx| pair.iter().try_for_each(|object| object.scratch.set(tx, 1)))?;
        }
        Ok(contents)
    };
    let observe_all =
        move || order.into_iter().map(|index| observe_one(ids[index])).collect::<Result<Vec<_>>>();
    let pay = |tx: &Tx, accounts: &[Object<Account>]| {
        accounts.iter().try_for_each(|account| account.balance.update(tx, |balance| balance + 1).map(drop))
    };
    let volatile = [Object::create(account(0))?];
    let mut steps = script.start(observe_all()?, observe_all);
    commit(&mut steps, |tx| pay(tx, &accounts[..1]))?;
    commit(&mut steps, |tx| pay(tx, &accounts).and(accounts[1].note.alloc(7).map(drop)))?;
    commit(&mut steps, |tx| accounts[0].note.alloc(8).and(pay(tx, &accounts[..1])))?;
    commit(&mut steps, |tx| pay(tx, &volatile).and(pay(tx, &accounts[1..])))?;
    steps.sequel(move |_, steps| {
        let accounts = [open(ids[0])?, open(ids[2])?];
        commit(steps, |tx| pay(tx, &accounts))
    });
    Ok(())
}
