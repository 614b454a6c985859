//! The places in the source that flush or fence.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;

use licorice_image::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Flush,
    Fence,
}

/// A wrapper that does both is two sites. `object_sync` is one: its caller cannot have the flush without the fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub file: &'static str,
    pub line: u32,
    pub column: u32,
    pub action: Action,
}

impl Site {
    /// The sites without any one of which the event would not happen.
    pub(crate) fn of(event: &Event) -> impl Iterator<Item = Self> {
        let (locations, action) = match *event {
            Event::Store { .. } => ([None, None], Action::Flush),
            Event::Flush { origin, .. } => ([Some(origin.site), origin.sync], Action::Flush),
            Event::Fence { origin, .. } => ([Some(origin.site), None], Action::Fence),
        };
        let site = move |at: &'static Location<'_>| Self {
            file: at.file(),
            line: at.line(),
            column: at.column(),
            action,
        };
        locations.into_iter().flatten().map(site)
    }

    pub(crate) fn all_of(events: &[Event]) -> BTreeSet<Self> {
        let mut sites = BTreeSet::new();
        sites.extend(events.iter().flat_map(Self::of));
        sites
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Flush { "flush" } else { "fence" })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}:{}:{}", self.file, self.line, self.column, self.action)
    }
}
