//! The firmware's tables and the real-time clock.

use licorice_fuzz::{fields, fuzz, mutant};
use licorice_logic::firmware::{Affinity, affinities, persistent_memory, power_off_sleep_type, unix_time};

const PERSISTENT_MEMORY: &[u8; 16] = b"\x79\xd3\xf0\x66\xf3\xb4\x74\x40\xac\x43\x0d\x33\x18\xb7\x8c\xdb";

#[test]
fn a_damaged_srat_gives_sound_ranges_and_cutting_it_only_loses_the_last() {
    let (mut good, mut places) = (vec![0; 48], Vec::new());
    for node in 0..2 {
        places.extend(fields(good.len(), &[1, 1, 1, 1, 4, 1, 3, 4, 1, 1, 4, 2, 8, 8, 4, 4]));
        let mut pair = [0; 56];
        pair[..5].copy_from_slice(&[0, 16, node, node, 1]);
        (pair[16], pair[17], pair[18], pair[16 + 12], pair[16 + 19], pair[16 + 28]) =
            (1, 40, node, node, 0x10, 1);
        good.extend(pair);
    }
    fuzz("SRAT", 20_000, |random| {
        let table = mutant(random, &good, &places);
        let found: Vec<_> = affinities(&table).collect();
        assert!(
            found.iter().all(
                |it| !matches!(it, Affinity::Memory { addresses, .. } if addresses.start > addresses.end)
            )
        );
        assert!(found.starts_with(&affinities(&table[..random.usize(..=table.len())]).collect::<Vec<_>>()));
        found.len() == 4
    });
}

#[test]
fn a_damaged_nfit_gives_only_ranges_that_it_marks_as_persistent() {
    let (mut good, mut places) = (vec![0; 40], Vec::new());
    for index in 1..3 {
        places.extend(fields(good.len(), &[2, 2, 2, 2, 4, 4, 8, 8, 8, 8, 8]));
        let mut entry = [0; 56];
        (entry[2], entry[36], entry[43]) = (56, index, 0x40);
        entry[16..32].copy_from_slice(PERSISTENT_MEMORY);
        good.extend(entry);
    }
    fuzz("NFIT", 20_000, |random| {
        let table = mutant(random, &good, &places);
        let is_listed = |range: &std::ops::Range<u64>| {
            let listed =
                [PERSISTENT_MEMORY, &range.start.to_le_bytes()[..], &(range.end - range.start).to_le_bytes()]
                    .concat();
            table.windows(listed.len()).any(|bytes| bytes == listed)
        };
        persistent_memory(&table).inspect(|(range, _)| assert!(is_listed(range))).count() == 2
    });
}

#[test]
fn a_sleep_type_fits_its_three_bits() {
    let good = b"\x10\x08_S4_\x08_S5_\x12\x08\x04\x0a\x05\x0a\x05\0\0";
    fuzz("DSDT", 20_000, |random| {
        power_off_sleep_type(&mutant(random, good, &fields(11, &[1; 6])))
            .inspect(|&kind| assert!(kind < 8))
            .is_some()
    });
}

#[test]
fn any_reading_of_the_clock_gives_a_time_and_a_true_date_the_right_one() {
    fuzz("date", 20_000, |random| {
        let most = if random.bool() { [255; 6] } else { [255, 12, 31, 23, 59, 59] };
        let [year, month, day, hour, minute, second] = most.map(|most| random.u64(..=most));
        let time = unix_time([2000 + year, month, day, hour, minute, second]);
        assert!(time.checked_mul(1_000_000_000).is_some());
        if !(1..=12).contains(&month) || !(1..=28).contains(&day) {
            return false;
        }
        let leap = |year: u64| {
            u64::from(year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)))
        };
        let months = [31, 28 + leap(2000 + year), 31, 30, 31, 30, 31, 31, 30, 31, 30];
        let days = (1970..2000 + year)
            .map(|year| 365 + leap(year))
            .chain(months.into_iter().take(month as usize - 1));
        assert_eq!(time, ((days.sum::<u64>() + day - 1) * 24 + hour) * 3600 + minute * 60 + second);
        true
    });
}
