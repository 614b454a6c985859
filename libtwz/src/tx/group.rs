//! Committing a transaction that changed several objects, or that unties one.
//!
//! Each object has a vote word. First every object makes durable its changes, a record that lists all of the objects,
//! and the vote *prepared*. Then every vote becomes *committed*. Only when all of those are durable do the objects
//! move on to their next generations.
//!
//! So the transaction has committed if and only if one of the votes says so, and an object that has moved on has left
//! its verdict with all the others. No object is special, so none has to be kept alive for the others' sake: those
//! that are deleted, or volatile and lost with the power, drop out, and the rest still agree.

use core::sync::atomic::Ordering::{AcqRel, Acquire};

use licorice_abi::{Error as Refusal, ObjectId, Protection};

use super::log::{Kind, Log};
use super::member::Member;
use super::recovery::{Subject, map_to_recover};
use super::{head, ties};
use crate::object::backend::Mapped;
use crate::object::layout::{VOTE, mix};
use crate::object::region::{Region, Span};
use crate::{Error, Result};

/// A vote is the transaction's number, which is even, plus this once it has committed.
const COMMITTED: u64 = 1;

/// Commits the changes to all of `members`. After any error but `InDoubt` they can be rolled back.
pub(super) fn commit<'a>(members: impl Iterator<Item = Member<'a>> + Clone) -> Result<()> {
    let ids = members.clone().flat_map(|member| [member.id().low, member.id().high]);
    // No object has a generation twice, so no two transactions have the same of these.
    let generations = members.clone().map(|member| member.work.generation.get());
    let number = ids.clone().chain(generations).fold(1, mix) & !COMMITTED;
    let payload = Span::new(0, 8 * (1 + ids.clone().count() as u64));
    for member in members.clone() {
        member.append(Kind::Group, payload, [number].into_iter().chain(ids.clone()))?;
        member.region.set(VOTE, number);
        member.flush_changes()?;
        Log(member.region).flush_words(member.work.durable.get()..member.work.tail.get())?;
        member.region.flush_span(Span::word(VOTE))?;
    }
    members.clone().try_for_each(|member| member.region.await_flushes())?;
    decide(members, number).map_err(|_| Error::InDoubt)
}

fn decide<'a>(mut members: impl Iterator<Item = Member<'a>> + Clone, number: u64) -> Result<()> {
    for member in members.clone() {
        member.region.set(VOTE, number | COMMITTED);
        member.region.flush_span(Span::word(VOTE))?;
    }
    members.clone().try_for_each(|member| member.region.await_flushes())?;
    for member in members.clone() {
        ties::untie_all(member.subject(), Kind::Released, 0..member.work.tail.get())?;
        let generation = head::next(member.work.generation.get());
        member.region.flush_streamed(head::write(member.region, generation, 0, core::iter::empty()))?;
    }
    members.clone().try_for_each(|member| member.region.await_flushes())?;
    members.by_ref().for_each(Member::start_afresh);
    Ok(())
}

/// Whether the transaction whose log in `object` ends at `end` has committed. If so, every object of it now says so.
pub(super) fn is_committed(object: Subject, end: u64) -> Result<bool> {
    let log = Log(object.region);
    let last = log.backwards(0..end).next().transpose()?;
    let Some(record) = last.filter(|record| record.kind == Kind::Group) else { return Ok(false) };
    let mut payload = log.payload(record);
    let number = payload.next().ok_or(Error::CorruptLog)?;
    let others = ties::ids(payload).filter(|&id| id != object.id);

    // The mapping keeps the witness from ending, and so others from deciding otherwise, until all have been told.
    let mut witness = None;
    for id in others.clone() {
        witness = witness.or(survivor(id)?.filter(|other| vote(other.region()) == number | COMMITTED));
    }
    // This is read last: an object that was seen to have moved on has set it before.
    if witness.is_none() && vote(object.region) != number | COMMITTED {
        return Ok(false);
    }
    for id in others {
        match survivor(id)? {
            Some(other) if vote(other.region()) == number => {
                tell(map_to_recover(id, Protection::READ_WRITE)?.region(), number)?;
            }
            Some(other) => tell(other.region(), number)?,
            None => {}
        }
    }
    tell(object.region, number).map(|()| true)
}

fn vote(region: Region) -> u64 {
    region.word(VOTE).load(Acquire)
}

/// Makes a prepared vote a committed one, and either durable. It needs no lock, since no later vote is that number.
fn tell(region: Region, number: u64) -> Result<()> {
    if vote(region) == number {
        // If this fails, another has done it.
        let _ = region.word(VOTE).compare_exchange(number, number | COMMITTED, AcqRel, Acquire);
    }
    region.flush_span(Span::word(VOTE))?;
    region.await_flushes()
}

/// The object with `id`, unless it has ended or is damaged beyond use.
fn survivor(id: ObjectId) -> Result<Option<Mapped>> {
    match map_to_recover(id, Protection::READ) {
        Err(Error::Kernel(Refusal::NoSuchObject) | Error::NotTyped | Error::CorruptMetadata) => Ok(None),
        outcome => outcome.map(Some),
    }
}
