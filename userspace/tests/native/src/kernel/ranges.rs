//! Ranges of an object: protecting, discarding, resetting and aliases.

use libtwz::abi::RangeOperation::{AliasPrivate, AliasShared, Reset};
use libtwz::abi::{Cause, Error, Protection, RangeSpec};
use libtwz::sys;

use crate::support::*;

tests![
    protection_applies_to_its_pages_only_and_keeps_their_contents,
    a_discarded_range_is_zeros_and_gives_back_its_frames,
    a_reset_ends_an_alias_and_sets_the_protection,
    a_shared_alias_writes_through_to_its_target,
    a_write_through_an_alias_does_not_reach_a_copy_of_its_target,
    a_private_alias_copies_each_page_that_it_writes,
    a_change_to_the_target_reaches_its_aliases,
    an_alias_keeps_its_target,
    aliases_cannot_be_chained,
    an_alias_cannot_be_given_more_rights_than_its_maker_had,
];

fn protection_applies_to_its_pages_only_and_keeps_their_contents() {
    let object = Raw::numbered(5);
    object.protect(1..4, Protection::READ).unwrap();
    object.protect(2..3, Protection::empty()).unwrap();
    let refused = Err(Cause::RangeProtected);
    let pages = [0, 1, 2, 3, 4].map(|page| object.address(page * PAGE));
    assert_eq!(pages.map(try_read), [Ok(1), Ok(2), refused, Ok(4), Ok(5)]);
    assert_eq!(pages.map(|page| try_write(page, 9)), [Ok(9), refused, refused, refused, Ok(9)]);
    object.protect(0..5, Protection::READ_WRITE).unwrap();
    object.set(PAGE, 8);
    assert_eq!(object.pages(), [9, 8, 3, 4, 9]);
}

fn a_discarded_range_is_zeros_and_gives_back_its_frames() {
    let object = Raw::numbered(1026);
    let ((), taken) = frames_taken(|| object.discard(1..1025).unwrap());
    assert!(taken < -1000, "{taken}");
    assert_eq!([0, 1, 1024, 1025].map(|page| object.get(page * PAGE)), [1, 0, 0, 1026]);
}

fn a_reset_ends_an_alias_and_sets_the_protection() {
    let (target, object) = (Raw::numbered(3), Raw::new());
    object.alias(AliasShared, 0..3, &target, 0).unwrap();
    assert_eq!(object.pages(), [1, 2, 3]);
    object.apply(&RangeSpec { protection: Protection::READ, ..range_spec(Reset, 1..2) }).unwrap();
    assert_eq!((object.pages(), target.pages()), ([1, 0, 3], [1, 2, 3]));
    assert_eq!(try_write(object.address(PAGE), 7), Err(Cause::RangeProtected));
}

fn a_shared_alias_writes_through_to_its_target() {
    let (target, object) = (Raw::numbered(3), Raw::numbered(4));
    object.alias(AliasShared, 1..3, &target, 2).unwrap();
    assert_eq!(object.pages(), [1, 3, 0, 4]);
    object.set(PAGE, 10);
    // The alias has read this page while it had no frame.
    target.set(3 * PAGE, 11);
    assert_eq!((object.pages(), target.pages()), ([1, 10, 11, 4], [1, 2, 10, 11]));
}

fn a_write_through_an_alias_does_not_reach_a_copy_of_its_target() {
    let (target, object) = (Raw::numbered(2), Raw::new());
    object.alias(AliasShared, 0..2, &target, 0).unwrap();
    (0..2).for_each(|page| object.set(page * PAGE, 5));
    let copy = Raw::create(&held_spec(), &[target.range(0, 0, 2 * PAGE)]);
    object.set(0, 6);
    target.set(PAGE, 7);
    assert_eq!([object.pages(), target.pages(), copy.pages()], [[6, 7], [6, 7], [5, 5]]);
}

fn a_private_alias_copies_each_page_that_it_writes() {
    let (target, object) = (Raw::numbered(2), Raw::new());
    object.alias(AliasPrivate, 0..2, &target, 0).unwrap();
    assert_eq!(object.pages(), [1, 2]);
    object.set(8, 10);
    target.set(0, 20);
    assert_eq!((object.get(0), object.get(8), target.get(8)), (1, 10, 0));
    object.discard(0..1).unwrap();
    assert_eq!((object.pages(), object.get(8)), ([20, 2], 0));
}

fn a_change_to_the_target_reaches_its_aliases() {
    let (target, source, aliases) = (Raw::numbered(3), Raw::numbered(9), [Raw::new(), Raw::new()]);
    for (object, how) in aliases.iter().zip([AliasShared, AliasPrivate]) {
        object.alias(how, 0..3, &target, 0).unwrap();
        assert_eq!(object.pages(), [1, 2, 3]);
    }
    target.discard(1..2).unwrap();
    target.copy_from(&[source.range(8 * PAGE, 2 * PAGE, PAGE)]).unwrap();
    assert_eq!(aliases.each_ref().map(Raw::pages), [[1, 0, 9]; 2]);
}

fn an_alias_keeps_its_target() {
    let (target, object) = (Raw::numbered(2), Raw::new());
    let id = target.id;
    object.alias(AliasShared, 0..2, &target, 0).unwrap();
    drop(target);
    object.apply(&range_spec(Reset, 0..1)).unwrap();
    assert_eq!(object.pages(), [0, 2]);
    object.apply(&range_spec(Reset, 1..2)).unwrap();
    assert!(!exists(id));
}

fn aliases_cannot_be_chained() {
    let [first, second, third] = [(); 3].map(|()| Raw::new());
    second.alias(AliasShared, 0..1, &third, 0).unwrap();
    assert_eq!(first.alias(AliasShared, 0..1, &second, 0), Err(Error::ChainedAlias));
    assert_eq!(third.alias(AliasPrivate, 0..1, &first, 0), Err(Error::ChainedAlias));
    assert!(first.alias(AliasShared, 0..1, &first, 1).is_err());
}

fn an_alias_cannot_be_given_more_rights_than_its_maker_had() {
    let (context, target, object) = (Context::new(), Raw::plain(), Raw::plain());
    sys::context_grant(context.0, target.id, Protection::READ).unwrap();
    sys::context_grant(context.0, object.id, Protection::READ_WRITE).unwrap();
    let readable =
        RangeSpec { protection: Protection::READ, target: target.id, ..range_spec(AliasShared, 0..1) };
    let outcomes = run_in(context.0, || {
        [
            object.alias(AliasShared, 0..1, &target, 0),
            object.alias(AliasPrivate, 1..2, &target, 0),
            object.apply(&readable),
            object.protect(0..1, Protection::READ_WRITE),
        ]
    });
    assert_eq!(outcomes, Ok([Err(Error::Denied), Ok(()), Ok(()), Err(Error::Denied)]));
}
