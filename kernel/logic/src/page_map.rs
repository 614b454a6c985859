//! An object's record of which frame holds each page.
//!
//! Frames hang from leaves, and leaves from branches. Copies share both until one of them changes, so a clone costs one
//! step per 1,024 pages. A frame may be written in place only if neither is shared and no other leaf has it.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

/// How many pages a leaf covers.
pub const LEAF_PAGES: u32 = 64;
const BRANCH_LEAVES: u32 = 16;
const BRANCH_PAGES: u32 = BRANCH_LEAVES * LEAF_PAGES;

type Leaf<F> = [Option<F>; LEAF_PAGES as usize];
type Branch<F> = [Option<Arc<Leaf<F>>>; BRANCH_LEAVES as usize];

/// A sparse map from page to `F`, a counted reference to a frame.
#[derive(Clone)]
pub struct PageMap<F> {
    branches: BTreeMap<u32, Arc<Branch<F>>>,
    /// How many pages have a frame, unless whole leaves have come or gone since they were counted.
    resident: Cell<Option<usize>>,
}

impl<F: Clone> Default for PageMap<F> {
    fn default() -> Self {
        Self { branches: BTreeMap::new(), resident: Cell::new(Some(0)) }
    }
}

/// One leaf, looked up once for a run of questions about its pages.
pub struct LeafRef<'a, F>(Option<Path<'a, F>>);

type Path<'a, F> = (&'a Arc<Branch<F>>, &'a Arc<Leaf<F>>);

impl<'a, F> LeafRef<'a, F> {
    pub fn get(&self, page: u32) -> Option<&'a F> {
        self.0?.1[(page % LEAF_PAGES) as usize].as_ref()
    }

    /// The places of `pages`, which are all in this leaf. An absent leaf has none.
    pub fn places(&self, pages: &Range<u32>) -> &'a [Option<F>] {
        self.0.map_or(&[], |(_, leaf)| &leaf[(pages.start % LEAF_PAGES) as usize..][..pages.len()])
    }

    /// Whether none of its pages has a frame.
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    /// Whether another map has this leaf, and so every frame in it.
    pub fn is_shared(&self) -> bool {
        // A map that stops sharing the branch counts itself in the leaves first.
        let has_company = |count: usize| (count > 1, fence(Ordering::Acquire)).0;
        self.0.is_some_and(|(branch, leaf)| {
            has_company(Arc::strong_count(branch)) || Arc::strong_count(leaf) > 1
        })
    }
}

/// The pages of the leaf that holds `page`.
pub const fn leaf_around(page: u32) -> Range<u32> {
    let start = page - page % LEAF_PAGES;
    start..start + LEAF_PAGES
}

/// The pages in both ranges.
pub fn overlap(one: &Range<u32>, other: &Range<u32>) -> Range<u32> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The index in its branch of the leaf that holds `page`.
fn leaf_index(page: u32) -> usize {
    (page / LEAF_PAGES % BRANCH_LEAVES) as usize
}

fn branch_numbers(pages: &Range<u32>) -> Range<u32> {
    pages.start / BRANCH_PAGES..pages.end.max(pages.start).div_ceil(BRANCH_PAGES)
}

/// Those of `pages` that are in a branch, leaf by leaf.
fn parts(branch: u32, pages: &Range<u32>) -> impl Iterator<Item = Range<u32>> + use<> {
    let mut rest = overlap(&(branch * BRANCH_PAGES..(branch + 1) * BRANCH_PAGES), pages);
    core::iter::from_fn(move || {
        let part = Some(overlap(&leaf_around(rest.start), &rest)).filter(|part| !part.is_empty())?;
        rest.start = part.end;
        Some(part)
    })
}

impl<F: Clone> PageMap<F> {
    #[inline]
    pub fn leaf(&self, page: u32) -> LeafRef<'_, F> {
        let branch = self.branches.get(&(page / BRANCH_PAGES));
        LeafRef(branch.and_then(|branch| Some((branch, branch[leaf_index(page)].as_ref()?))))
    }

    pub fn get(&self, page: u32) -> Option<&F> {
        self.leaf(page).get(page)
    }

    /// The leaves that meet `pages`, each with its part of them.
    fn leaves(&self, pages: Range<u32>) -> impl Iterator<Item = (Range<u32>, &Arc<Leaf<F>>)> {
        self.branches.range(branch_numbers(&pages)).flat_map(move |(&number, branch)| {
            parts(number, &pages)
                .filter_map(|part| branch[leaf_index(part.start)].as_ref().map(|leaf| (part, leaf)))
        })
    }

    /// The place of `page`'s leaf, in a branch that is this map's alone.
    fn place_of_leaf(&mut self, page: u32) -> &mut Option<Arc<Leaf<F>>> {
        let branch =
            self.branches.entry(page / BRANCH_PAGES).or_insert_with(|| Arc::new([const { None }; _]));
        &mut Arc::make_mut(branch)[leaf_index(page)]
    }

    /// The place of `page`'s frame, in a leaf that is this map's alone. The caller must leave a frame in it.
    pub fn place(&mut self, page: u32) -> &mut Option<F> {
        let is_new = self.get(page).is_none();
        self.resident.update(|count| Some(count? + usize::from(is_new)));
        let leaf = self.place_of_leaf(page).get_or_insert_with(|| Arc::new([const { None }; _]));
        &mut Arc::make_mut(leaf)[(page % LEAF_PAGES) as usize]
    }

    /// How many pages have a frame.
    pub fn resident(&self) -> usize {
        let leaves = self.branches.values().flat_map(|branch| branch.iter().flatten());
        let count =
            self.resident.get().unwrap_or_else(|| leaves.map(|leaf| leaf.iter().flatten().count()).sum());
        self.resident.set(Some(count));
        count
    }

    /// Visits each branch and leaf, with its address and its size.
    pub fn each_node(&self, mut visit: impl FnMut(*const u8, usize)) {
        for branch in self.branches.values() {
            visit(Arc::as_ptr(branch).cast(), size_of::<Branch<F>>());
            branch.iter().flatten().for_each(|leaf| visit(Arc::as_ptr(leaf).cast(), size_of::<Leaf<F>>()));
        }
    }

    /// Visits every frame.
    pub fn each_frame(&self, visit: impl FnMut(&F)) {
        self.branches
            .values()
            .flat_map(|branch| branch.iter().flatten())
            .flat_map(|leaf| leaf.iter().flatten())
            .for_each(visit);
    }

    /// Gives new memory to the first branch from page `first` on and to its leaves, where they are misplaced and not
    /// shared. Returns the page after that branch.
    pub fn renew_branch(&mut self, first: u32, is_misplaced: impl Fn(*const u8) -> bool) -> Option<u32> {
        fn renew<T, const N: usize>(
            node: &mut Arc<[Option<T>; N]>,
            is_misplaced: impl Fn(*const u8) -> bool,
        ) {
            if is_misplaced(Arc::as_ptr(node).cast())
                && let Some(old) = Arc::get_mut(node)
            {
                *node = Arc::new(core::mem::replace(old, [const { None }; N]));
            }
        }
        let (&number, branch) = self.branches.range_mut(first / BRANCH_PAGES..).next()?;
        renew(branch, &is_misplaced);
        Arc::get_mut(branch).into_iter().flatten().flatten().for_each(|leaf| renew(leaf, &is_misplaced));
        Some((number + 1) * BRANCH_PAGES)
    }

    /// Gives new memory to the index of the branches.
    pub fn renew_index(&mut self) {
        core::mem::take(&mut self.branches)
            .into_iter()
            .for_each(|(number, branch)| _ = self.branches.insert(number, branch));
    }

    /// No fewer frames than a clone of the map takes.
    pub fn frames_to_clone(&self) -> usize {
        self.branches.len() / 64
    }

    /// The first page from `first` on that has a frame.
    pub fn next_from(&self, first: u32) -> Option<u32> {
        self.leaves(first..u32::MAX)
            .find_map(|(mut part, leaf)| part.find(|page| leaf[(page % LEAF_PAGES) as usize].is_some()))
    }

    /// Drops the frames of `pages`.
    pub fn clear(&mut self, pages: Range<u32>) {
        let emptied = self.branches.extract_if(branch_numbers(&pages), |&number, branch| {
            if pages.start <= number * BRANCH_PAGES && (number + 1) * BRANCH_PAGES <= pages.end {
                self.resident.set(None);
                return true;
            }
            for part in parts(number, &pages) {
                let Some(leaf) = &branch[leaf_index(part.start)] else { continue };
                let inside =
                    (part.start % LEAF_PAGES) as usize..(part.start % LEAF_PAGES) as usize + part.len();
                let count = |places: &[Option<F>]| places.iter().flatten().count();
                let (lost, all) = (count(&leaf[inside.clone()]), count(&leaf[..]));
                self.resident.update(|count| Some(count? - lost));
                if lost > 0 {
                    match &mut Arc::make_mut(branch)[leaf_index(part.start)] {
                        Some(leaf) if lost < all => Arc::make_mut(leaf)[inside].fill_with(|| None),
                        place => *place = None,
                    }
                }
            }
            branch.iter().all(Option::is_none)
        });
        emptied.for_each(drop);
    }

    /// Shares the frames of `source`'s `pages` at the pages from `to`; its holes change nothing. `admit` is asked
    /// before each leaf whether there is memory to go on.
    pub fn share<E>(
        &mut self,
        to: u32,
        source: &Self,
        pages: Range<u32>,
        mut admit: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        self.resident.set(None);
        for (part, leaf) in source.leaves(pages.clone()) {
            admit()?;
            let moved = |page: u32| page - pages.start + to;
            let is_whole = part.len() == LEAF_PAGES as usize && moved(part.start) % LEAF_PAGES == 0;
            if is_whole && self.leaf(moved(part.start)).0.is_none() {
                *self.place_of_leaf(moved(part.start)) = Some(Arc::clone(leaf));
                continue;
            }
            for page in part {
                if let Some(frame) = &leaf[(page % LEAF_PAGES) as usize] {
                    *self.place(moved(page)) = Some(frame.clone());
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_that_share_leaves_never_see_each_others_changes() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut maps = [PageMap::default(), PageMap::default()];
        const PAGES: u32 = 2 * BRANCH_PAGES + 64;
        let mut models = [[None; PAGES as usize]; 2];
        for step in 0..1_500 {
            let unit = if random.bool() { 64 } else { 1 };
            let length = random.u32(..=PAGES / unit) * unit;
            let [from, to] = [(); 2].map(|()| random.u32(..=(PAGES - length) / unit) * unit);
            let span = |start: u32| start as usize..(start + length) as usize;
            maps.reverse();
            models.reverse();
            let ([map, other], [model, other_model]) = (&mut maps, &mut models);
            if random.u8(..8) == 0 {
                (*map, *model) = (other.clone(), *other_model);
            }
            map.clear(to..to + length);
            model[span(to)].fill(None);
            if random.u8(..4) > 0 {
                map.share(to, other, from..from + length, || Ok::<(), ()>(())).unwrap();
                model[span(to)].copy_from_slice(&other_model[span(from)]);
            }
            for page in [(); 9].map(|()| random.u32(..PAGES)) {
                *map.place(page) = Some(step);
                model[page as usize] = Some(step);
            }
            for (map, model) in maps.iter().zip(&models) {
                assert!((0..PAGES).all(|page| map.get(page) == model[page as usize].as_ref()));
                assert_eq!(map.next_from(to), (to..PAGES).find(|&page| model[page as usize].is_some()));
                assert_eq!(map.resident(), model.iter().flatten().count());
            }
        }
    }

    #[test]
    fn an_aligned_copy_shares_the_leaf_until_a_write() {
        let (mut source, mut copy) = (PageMap::default(), PageMap::default());
        *source.place(70) = Some(1);
        copy.share(0, &source, 64..128, || Ok::<(), ()>(())).unwrap();
        assert!(source.leaf(70).is_shared());
        *copy.place(7) = Some(2);
        assert!(!source.leaf(70).is_shared());
    }

    #[test]
    fn a_clone_shares_each_leaf_until_that_is_written() {
        let mut source = PageMap::default();
        *source.place(0) = Some(1);
        *source.place(70) = Some(2);
        let mut clone = source.clone();
        assert_eq!([0, 70].map(|page| source.leaf(page).is_shared()), [true, true]);
        *clone.place(1) = Some(3);
        assert_eq!([0, 70].map(|page| source.leaf(page).is_shared()), [false, true]);
    }
}
