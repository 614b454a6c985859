//! Copy-from.

use libtwz::abi::{MAX_COPY_RANGES, OBJECT_SIZE};

use crate::support::*;

tests![
    unaligned_ranges_copy_exactly_their_bytes,
    a_list_fills_a_new_object_from_several_sources,
    the_longest_list_is_copied_whole,
    overlapping_ranges_of_one_object_copy_as_memmove_does,
    a_copy_of_untouched_pages_replaces_what_was_there,
    whole_pages_are_shared_until_they_are_written,
    a_copy_of_a_whole_sparse_object_outlives_its_source,
    random_copies_writes_and_discards_match_a_model,
];

const SPAN: usize = 16 * PAGE as usize;

fn filled(seed: u64) -> (Raw, Vec<u8>) {
    let (object, bytes) = (Raw::new(), Random(seed).bytes(SPAN));
    object.write(0, &bytes);
    (object, bytes)
}

fn unaligned_ranges_copy_exactly_their_bytes() {
    let ((source, bytes), (target, mut expected)) = (filled(1), filled(2));
    for (from, to, length) in [(1, 2, 3), (4095, 8190, 4), (100, 4196, 20_000), (7, 30_001, 9000), (0, 0, 0)]
    {
        target.copy_from(&[source.range(from as u64, to as u64, length as u64)]).unwrap();
        expected[to..to + length].copy_from_slice(&bytes[from..from + length]);
        assert!(target.read(0, SPAN) == expected, "{length} bytes from {from} to {to}");
    }
    assert!(source.read(0, SPAN) == bytes);
}

fn a_list_fills_a_new_object_from_several_sources() {
    let (pages, text) = (Raw::numbered(3), Raw::new());
    text.write(5, b"licorice");
    let object = Raw::create(&held_spec(), &[pages.range(PAGE, 0, 2 * PAGE), text.range(5, PAGE + 8, 8)]);
    assert_eq!(object.pages(), [2, 3, 0]);
    assert_eq!(object.read(PAGE + 8, 9), b"licorice\0");
    assert_eq!(pages.get(2 * PAGE + 8), 0);
}

fn the_longest_list_is_copied_whole() {
    let ((source, bytes), target) = (filled(3), Raw::new());
    let reversal: Vec<_> =
        (0..MAX_COPY_RANGES).map(|at| source.range(at, MAX_COPY_RANGES - 1 - at, 1)).collect();
    target.copy_from(&reversal).unwrap();
    assert!(target.read(0, reversal.len()).iter().eq(bytes[..reversal.len()].iter().rev()));
}

fn overlapping_ranges_of_one_object_copy_as_memmove_does() {
    for (from, to) in
        [(0, 1), (1, 0), (0, 4096), (4096, 0), (100, 8292), (8292, 100), (5000, 5000), (3, 5001)]
    {
        let (object, mut expected) = filled(4);
        object.copy_from(&[object.range(from as u64, to as u64, 40_960)]).unwrap();
        expected.copy_within(from..from + 40_960, to);
        assert!(object.read(0, SPAN) == expected, "from {from} to {to}");
    }
}

fn a_copy_of_untouched_pages_replaces_what_was_there() {
    let (untouched, target) = (Raw::new(), Raw::numbered(4));
    target.copy_from(&[untouched.range(8, 8, 3 * PAGE - 8)]).unwrap();
    assert_eq!(target.pages(), [1, 0, 0, 4]);
}

fn whole_pages_are_shared_until_they_are_written() {
    const PAGES: u64 = 2048;
    let (source, copy) = (Raw::numbered(PAGES), Raw::new());
    let ((), shared) = frames_taken(|| {
        copy.copy_from(&[source.range(0, 0, PAGES * PAGE)]).unwrap();
        assert!((0..PAGES).all(|page| copy.get(page * PAGE) == page + 1));
    });
    assert!(shared < 128, "copying and reading took {shared} frames");

    // Each side writes one half.
    let writer = |page| if page < PAGES / 2 { [&source, &copy] } else { [&copy, &source] };
    let ((), written) = frames_taken(|| (0..PAGES).for_each(|page| writer(page)[0].set(page * PAGE, 0)));
    assert!((written - PAGES as i64).abs() < 128, "writing took {written} frames");
    assert!((0..PAGES).all(|page| writer(page).map(|side| side.get(page * PAGE)) == [0, page + 1]));
}

fn a_copy_of_a_whole_sparse_object_outlives_its_source() {
    let (source, offsets) = (Raw::new(), [0, 2 << 20, (512 << 20) - 8, OBJECT_SIZE - 8]);
    offsets.iter().for_each(|&offset| source.set(offset, !offset));
    let copy = Raw::create(&held_spec(), &[source.range(0, 0, OBJECT_SIZE)]);
    source.set(0, 1);
    drop(source);
    assert_eq!(offsets.map(|offset| !copy.get(offset)), offsets);
}

fn random_copies_writes_and_discards_match_a_model() {
    // The span straddles a 2 MiB boundary, where the kernel's tables divide.
    const START: u64 = (2 << 20) - SPAN as u64 / 2;
    let mut random = Random(2024);
    let (objects, mut models) = ([(); 3].map(|()| Raw::new()), [(); 3].map(|()| vec![0; SPAN]));
    for step in 0..1000 {
        let [target, source] = [(); 2].map(|()| random.below(3) as usize);
        let unit = [1, PAGE][random.below(2) as usize];
        let length = (1 + random.below(6 * PAGE / unit)) * unit;
        let [to, from] = [(); 2].map(|()| random.below((SPAN as u64 - length) / unit + 1) * unit);
        let bytes = match random.below(6) {
            0 if unit == PAGE => {
                objects[target].discard((START + to) / PAGE..(START + to + length) / PAGE).unwrap();
                vec![0; length as usize]
            }
            0..=2 => {
                let bytes = random.bytes(length.min(5000) as usize);
                objects[target].write(START + to, &bytes);
                bytes
            }
            _ => {
                objects[target]
                    .copy_from(&[objects[source].range(START + from, START + to, length)])
                    .unwrap();
                models[source][from as usize..][..length as usize].to_vec()
            }
        };
        models[target][to as usize..][..bytes.len()].copy_from_slice(&bytes);
        // Reading maps pages, so most steps go unchecked, to let changes meet pages that are not mapped.
        if step % 10 == 9 {
            assert!(
                objects.iter().zip(&models).all(|(it, model)| it.read(START, SPAN) == *model),
                "step {step}"
            );
        }
    }
}
