//! What a simulated machine does to its memory, in order.

use std::ops::Range;
use std::panic::Location;

/// Who stores, flushes and fences. One's fence does not wait for the other's flushes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// The store's code, which runs in the kernel.
    Kernel,
    Program,
}

/// The code that asks for a flush or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub site: &'static Location<'static>,
    /// The program's call of `object_sync`, if the kernel is answering one.
    pub sync: Option<&'static Location<'static>>,
}

impl From<&'static Location<'static>> for Origin {
    fn from(site: &'static Location<'static>) -> Self {
        Self { site, sync: None }
    }
}

/// Words are the medium's aligned eight bytes, numbered from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A word gets a new value.
    Store {
        by: Agent,
        word: usize,
        value: u64,
    },
    Flush {
        by: Agent,
        words: Range<usize>,
        origin: Origin,
    },
    Fence {
        by: Agent,
        origin: Origin,
    },
}

impl Event {
    pub fn agent(&self) -> Agent {
        let (Self::Store { by, .. } | Self::Flush { by, .. } | Self::Fence { by, .. }) = self;
        *by
    }
}

/// How much a simulated machine writes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Nothing,
    /// Flushes and fences, which costs little.
    Sites,
    /// Stores too. Each store of the program takes two signals.
    Stores,
}

pub(crate) struct Trace {
    pub detail: Detail,
    pub events: Vec<Event>,
    /// The call of `object_sync` that is being answered.
    pub sync: Option<&'static Location<'static>>,
}

impl Trace {
    pub fn new(detail: Detail) -> Self {
        Self { detail, events: Vec::new(), sync: None }
    }

    pub fn has_stores(&self) -> bool {
        self.detail == Detail::Stores
    }

    pub fn note(&mut self, event: Event) {
        let needed = if matches!(event, Event::Store { .. }) { Detail::Stores } else { Detail::Sites };
        if self.detail >= needed {
            self.events.push(event);
        }
    }
}
