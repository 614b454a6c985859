//! How full the fast tier is.

use libtwz::tier;

/// In frames.
pub struct Fast {
    frames: u64,
    free: u64,
}

impl Fast {
    pub fn now() -> Self {
        let nodes = tier::nodes().filter(|node| node.tier == 0);
        nodes.fold(Self { frames: 0, free: 0 }, |sum, node| Self {
            frames: sum.frames + node.frames,
            free: sum.free + node.free_frames,
        })
    }

    /// How many frames should be freed for what is about to be allocated.
    pub fn lack(&self) -> u64 {
        (self.frames / 8).saturating_sub(self.free)
    }

    /// How many frames may be brought up.
    pub fn room(&self) -> u64 {
        self.free.saturating_sub(self.frames / 16)
    }
}
