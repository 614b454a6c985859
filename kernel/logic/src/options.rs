//! The kernel's command line.

use licorice_abi::{MAX_NODES, Translation};

/// The fewest logical slots with which every instruction can have all its objects mapped at once.
pub const MIN_LOGICAL_SLOTS: u32 = 64;

/// What to do about persistent memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StoreUse {
    /// Mount it if there is any.
    #[default]
    Auto,
    /// Stop if there is none.
    Required,
    /// Leave it alone.
    None,
    /// Leave it alone, and keep the store on the pager's disk.
    Disk,
}

/// What to do about an IOMMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IommuUse {
    #[default]
    Auto,
    Required,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `translation=auto|ept|npt|composed`; `None` is the best that the CPU has.
    pub translation: Option<Translation>,
    /// `logical_slots=N`: use no more than this.
    pub logical_slots: Option<u32>,
    /// `store=auto|required|none|disk`.
    pub store: StoreUse,
    /// `iommu=auto|required|none`.
    pub iommu: IommuUse,
    /// `nvm_tier=NODE`: the persistent memory of this node serves as ordinary memory.
    pub nvm_tier: Option<u8>,
    /// `panic=test`: panic during boot, to show the backtrace.
    pub test_panic: bool,
    /// `profile=HERTZ`: sample every CPU this often.
    pub profile: Option<u32>,
}

impl Options {
    /// Fails with the word that is wrong. Words with no `=` are skipped, since loaders put the file name first.
    pub fn parse(line: &str) -> Result<Self, &str> {
        let mut options = Self::default();
        for word in line.split_ascii_whitespace() {
            match word.split_once('=') {
                None => {}
                Some(("translation", "auto")) => options.translation = None,
                Some(("translation", "ept")) => options.translation = Some(Translation::Ept),
                Some(("translation", "npt")) => options.translation = Some(Translation::Npt),
                Some(("translation", "composed")) => options.translation = Some(Translation::Composed),
                Some(("logical_slots", count)) => {
                    let count = count.parse().ok().filter(|&count| count >= MIN_LOGICAL_SLOTS);
                    options.logical_slots = Some(count.ok_or(word)?);
                }
                Some(("store", "auto")) => options.store = StoreUse::Auto,
                Some(("store", "required")) => options.store = StoreUse::Required,
                Some(("store", "none")) => options.store = StoreUse::None,
                Some(("store", "disk")) => options.store = StoreUse::Disk,
                Some(("nvm_tier", node)) => {
                    options.nvm_tier =
                        Some(node.parse().ok().filter(|&it| usize::from(it) < MAX_NODES).ok_or(word)?);
                }
                Some(("iommu", "auto")) => options.iommu = IommuUse::Auto,
                Some(("iommu", "required")) => options.iommu = IommuUse::Required,
                Some(("iommu", "none")) => options.iommu = IommuUse::None,
                Some(("profile", hertz)) => {
                    options.profile =
                        Some(hertz.parse().ok().filter(|it| (20..=20_000).contains(it)).ok_or(word)?);
                }
                Some(("panic", "test")) => options.test_panic = true,
                Some(_) => return Err(word),
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_and_a_wrong_one_is_named() {
        let options = Options::parse("/kernel  translation=npt logical_slots=64").unwrap();
        assert_eq!((options.translation, options.logical_slots), (Some(Translation::Npt), Some(64)));
        assert_eq!(
            (options.store, Options::parse("store=none").unwrap().store),
            (StoreUse::Auto, StoreUse::None)
        );
        for word in
            ["translation=shadow", "logical_slots=63", "logical_slots=x", "store=yes", "profile=0", "quiet=1"]
        {
            assert_eq!(Options::parse(word), Err(word));
        }
    }
}
