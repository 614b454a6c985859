//! Creating objects on a tier, and moving them.

use libtwz::abi::{Advice, Error, Medium, ObjectFlags, PlaceFlags, PlaceSpec, Policy};
use libtwz::tier;

use super::*;

tests![
    the_nodes_have_the_firmwares_figures,
    an_object_is_created_on_a_tier_with_its_tables_and_records,
    a_move_takes_frames_from_one_tier_to_the_other,
    threads_on_other_cpus_lose_no_write_to_a_move,
    a_range_a_bitmap_and_a_count_limit_a_move,
    a_policy_cannot_move_what_is_pinned,
    shared_pages_move_only_as_copies,
    a_full_tier_spills_new_pages_and_refuses_a_move,
    a_child_inherits_the_placement_of_its_parents_view,
    the_disks_cache_moves_and_is_read_ahead_into_fast_memory,
    bad_placements_and_strangers_are_refused,
];

fn free_frames() -> [i64; 2] {
    [0, 1].map(|number| {
        tier::nodes().filter(|node| node.tier == number).map(|node| node.free_frames as i64).sum()
    })
}

fn move_pages(id: ObjectId, placement: Placement, flags: PlaceFlags) -> sys::Result<u64> {
    sys::object_place(id, &tier::whole(placement, PlaceFlags::PAGES | flags))
}

fn the_nodes_have_the_firmwares_figures() {
    let nodes: Vec<_> =
        tier::nodes().map(|it| (it.node, it.tier, it.distance, it.latency, it.bandwidth)).collect();
    assert_eq!(nodes, [(0, 0, 10, [100_000; 2], [20_480; 2]), (1, 1, 30, [300_000; 2], [5120; 2])]);
}

fn an_object_is_created_on_a_tier_with_its_tables_and_records() {
    for (tier, placement) in [(0, FAST), (1, SLOW), (0, Placement::empty())] {
        let object = numbered_on(placement, 700);
        let location = sys::object_locate(object.id).unwrap();
        assert!(is_wholly_on(object.id, tier) && location.record_bytes[tier] > 0, "{location:?}");
        assert_eq!((location.placement, location.pages[tier]), (placement, 700));
    }
}

fn a_move_takes_frames_from_one_tier_to_the_other() {
    let object = numbered_on(FAST, 2000);
    for (tier, placement) in [(1, SLOW), (0, FAST)] {
        let before = free_frames();
        assert_eq!([tier::place(object.id, placement), tier::place(object.id, placement)], [Ok(2000), Ok(0)]);
        assert!(is_numbered(&object, 2000) && is_wholly_on(object.id, tier));
        let after = free_frames();
        assert!(
            before[tier] - after[tier] > 1800 && after[1 - tier] - before[1 - tier] > 1800,
            "{before:?} {after:?}"
        );
    }
}

fn threads_on_other_cpus_lose_no_write_to_a_move() {
    let object = numbered_on(FAST, 200);
    loses_no_write(&object, 200, 200, |step| {
        assert_eq!(tier::place(object.id, [SLOW, FAST][step as usize % 2]), Ok(200))
    });
    assert!(is_numbered(&object, 200));
}

fn a_range_a_bitmap_and_a_count_limit_a_move() {
    let (object, all, bitmap) =
        (numbered_on(FAST, 200), tier::whole(SLOW, PlaceFlags::PAGES), [0b101_u64, 1]);
    let place = |spec| sys::object_place(object.id, &spec).unwrap();
    assert_eq!(place(PlaceSpec { offset: 190 * PAGE, length: 50 * PAGE, ..all }), 10);
    assert_eq!(
        place(PlaceSpec { length: 128 * PAGE, bitmap: bitmap.as_ptr().expose_provenance() as u64, ..all }),
        3
    );
    assert_eq!((place(PlaceSpec { most: 70, ..all }), pages(object.id)), (70, [117, 83]));
    assert!(is_numbered(&object, 200));

    let split = Raw::new();
    sys::object_place(split.id, &PlaceSpec { length: 64 * PAGE, ..tier::whole(FAST, PlaceFlags::LATER) })
        .unwrap();
    (0..200).for_each(|page| split.set(page * PAGE, 1));
    assert!(matches!(pages(split.id), [64, (136..)]));
}

fn a_policy_cannot_move_what_is_pinned() {
    let object = numbered_on(FAST | Placement::PINNED, 10);
    assert_eq!(move_pages(object.id, SLOW, PlaceFlags::YIELDING), Err(Error::Pinned));
    assert_eq!((tier::place(object.id, Placement::empty()), pages(object.id)), (Ok(0), [10, 0]));
    assert_eq!(move_pages(object.id, SLOW, PlaceFlags::YIELDING), Ok(10));
}

fn shared_pages_move_only_as_copies() {
    let object = numbered_on(FAST, 100);
    let copy = Raw::create(&held_spec(), &[object.range(0, 0, 100 * PAGE)]);
    assert_eq!(move_pages(copy.id, SLOW, PlaceFlags::empty()), Ok(0));
    assert_eq!(move_pages(copy.id, SLOW, PlaceFlags::UNSHARE), Ok(100));
    assert_eq!([pages(object.id), pages(copy.id)], [[100, 0], [0, 100]]);
    assert!(is_numbered(&copy, 100));
    (0..100).for_each(|page| copy.set(page * PAGE, 0));
    assert!(is_numbered(&object, 100));
}

fn a_full_tier_spills_new_pages_and_refuses_a_move() {
    let (waiting, count) = (numbered_on(SLOW, 1000), free_frames()[0] as u64 + 1000);
    let large = numbered_on(FAST, count);
    assert!(pages(large.id)[1] >= 900 && is_numbered(&large, count));
    assert_eq!(tier::place(waiting.id, FAST), Err(Error::NoSpace));
    assert!(is_numbered(&waiting, 1000));
    drop(large);
    assert!(tier::place(waiting.id, FAST).is_ok() && is_wholly_on(waiting.id, 0));
}

fn a_child_inherits_the_placement_of_its_parents_view() {
    let is_slow = || assert_eq!(pages(numbered_on(Placement::empty(), 5).id), [0, 5]);
    Child::fork(|| {
        sys::object_place(ObjectId::NONE, &tier::whole(SLOW, PlaceFlags::LATER)).unwrap();
        is_slow();
        Child::fork(is_slow).succeeds();
    })
    .succeeds();
    assert_eq!(pages(numbered_on(Placement::empty(), 5).id), [5, 0]);
}

/// In persistent memory, the store's pages are in no tier.
fn the_disks_cache_moves_and_is_read_ahead_into_fast_memory() {
    let flags = held_spec().flags | ObjectFlags::PERSISTENT;
    let object = Raw::create(&CreateSpec { flags, placement: FAST, ..held_spec() }, &[]);
    (0..512).for_each(|page| object.set(page * PAGE, page + 1));
    if store_medium() != Medium::Paged {
        return assert_eq!((tier::place(object.id, SLOW), pages(object.id)), (Ok(0), [0, 0]));
    }
    loses_no_write(&object, 100, 20, |step| {
        _ = tier::place(object.id, [FAST, SLOW][step as usize % 2]).unwrap()
    });
    sys::object_sync(object.id, 0..512 * PAGE).unwrap();
    assert!(tier::place(object.id, SLOW).is_ok() && pages(object.id) == [0, 512]);
    sys::object_advise(object.id, 0..512 * PAGE, Advice::Evict).unwrap();
    assert!(is_numbered(&object, 512));
    let [ahead, demanded] = pages(object.id);
    assert!(ahead > 400 && demanded > 0, "{ahead} {demanded}");
}

fn bad_placements_and_strangers_are_refused() {
    let (closed, stranger, all) = (Raw::plain(), Context::new(), tier::whole(SLOW, PlaceFlags::PAGES));
    for placement in [Placement::on(2), Placement::PINNED, Placement::from_bits_retain(0x201)] {
        assert_eq!(tier::place(closed.id, placement), Err(Error::InvalidArgument));
        assert_eq!(
            sys::object_create(&CreateSpec { placement, ..lasting_spec() }, &[]),
            Err(Error::InvalidArgument)
        );
    }
    for spec in [
        PlaceSpec { offset: 1, ..all },
        PlaceSpec { offset: PAGE, ..all },
        PlaceSpec { placement: Placement::empty(), ..all },
    ] {
        assert_eq!(sys::object_place(closed.id, &spec), Err(Error::InvalidArgument));
    }
    assert_eq!(sys::tier_govern(&Policy { files: 2, ..Policy::default() }), Err(Error::InvalidArgument));
    let calls = || {
        [
            tier::place(closed.id, SLOW).err(),
            sys::tier_govern(&Policy::default()).err(),
            sys::tier_changes(&mut [MISSING]).err(),
        ]
    };
    assert_eq!(run_in(stranger.0, calls), Ok([Some(Error::Denied); 3]));
}
