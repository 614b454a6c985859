//! The record of a change to persistent directories, from which anyone can finish it or undo it.
//!
//! Every directory that takes part gets the same copy before anything else is touched, and loses it only when all is
//! durable. So a change is unfinished only if every one of them has it, and no directory is changed on the word of
//! another. Clearing a copy need not be durable: finishing a finished change does nothing, and the next change to any
//! of its directories replaces that one's copy first.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libtwz::mapping::Shared;
use licorice_abi::{ObjectId, Tie};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::Result;
use crate::directory::Directory;
use crate::entries::{Edit, INTENT};

/// Each [`Tie`] names an object, or none, and says how many ties it had to the directory before the change.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Intent {
    /// The target, the source, the victim and the moved directory. All but the first may be none.
    pub directories: [ObjectId; 4],
    /// The store to the target's index that commits the change.
    pub edit: Edit,
    /// For a rename: the store to the source's index that takes the old name out.
    pub removal: Edit,
    /// What gains a tie to the target, before the commit.
    pub gained: Tie,
    /// What loses a tie to the source, after it.
    pub left: Tie,
    /// What loses a tie to the target, last of all.
    pub lost: Tie,
}

const WORDS: usize = size_of::<Intent>() / 8;

/// A directory's copy of an intent.
#[repr(C)]
pub struct Record {
    /// A checksum of the words, which is never zero; or zero if there is no intent.
    seal: AtomicU64,
    words: [AtomicU64; WORDS],
}

// SAFETY: every field is made of atomic words.
unsafe impl Shared for Record {}

const _: () = assert!(INTENT.start + size_of::<Record>() as u64 <= INTENT.end);

fn seal(words: &[u64; WORDS]) -> u64 {
    let mix = |sum: u64, &word: &u64| {
        let product = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 32
    };
    words.iter().fold(WORDS as u64, mix).max(1)
}

impl Record {
    #[inline]
    pub fn of(directory: &Directory) -> &Self {
        directory.node().at(INTENT.start)
    }

    /// Gives `directory` a copy of `intent`, and starts to make it durable.
    pub fn write(directory: &Directory, intent: &Intent) -> Result<()> {
        let (record, words): (_, [u64; WORDS]) = (Self::of(directory), transmute!(*intent));
        record.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        record.seal.store(seal(&words), Release);
        directory.node().persist(record)
    }

    /// The intent, unless there is none or only part of it was written.
    pub fn read(&self) -> Option<Intent> {
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        (self.seal.load(Relaxed) == seal(&words)).then(|| transmute!(words))
    }

    #[inline]
    pub fn is_clear(&self) -> bool {
        self.seal.load(Acquire) == 0
    }

    /// Whether there is an intent, and it has a source.
    #[inline]
    pub fn is_rename(&self) -> bool {
        !self.is_clear() && self.words[2].load(Relaxed) | self.words[3].load(Relaxed) != 0
    }

    pub fn clear(&self) {
        self.seal.store(0, Release);
    }
}
