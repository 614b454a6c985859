//! The collections against `std`'s, and against damage.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use libtwz::{Error, Result, Tx};

use crate::steps::{Model, Stored, step};
use crate::{allocated, create, rounds};

/// Stands for any error of the caller's own.
const GIVE_UP: Error = Error::Aborted;

/// Some steps, among them savepoints that are kept or rolled back.
fn steps(random: &mut Rng, tx: &Tx, stored: &Stored, model: &mut Model) -> Result<()> {
    for _ in 0..random.u8(..8) {
        if random.u8(..8) > 0 {
            assert!(step(random, tx, stored, model)?, "{stored:#?} differs from {model:#?}");
            continue;
        }
        let (before, keep) = (model.clone(), random.bool());
        match tx.nested(|tx| steps(random, tx, stored, model).and(if keep { Ok(()) } else { Err(GIVE_UP) })) {
            Err(GIVE_UP) => *model = before,
            outcome => outcome?,
        }
        assert_eq!(stored.model()?, *model);
    }
    Ok(())
}

#[test]
fn nested_collections_match_std_through_commits_rollbacks_and_panics() {
    for seed in 0..rounds(6) {
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        let stored = create(Stored::new(seed));
        for round in 0..400 {
            let (mut changed, ending) = (model.clone(), random.u8(..8));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                stored.tx(|tx| match steps(&mut random, tx, &stored, &mut changed) {
                    Ok(()) if ending == 0 => Err(GIVE_UP),
                    Ok(()) if ending == 1 => resume_unwind(Box::new(GIVE_UP)),
                    outcome => outcome,
                })
            }));
            match (ending, outcome) {
                (0, Ok(Err(GIVE_UP))) => {}
                (1, Err(cause)) if cause.is::<Error>() => {}
                (2.., Ok(Ok(()))) => model = changed,
                (_, outcome) => panic!("seed {seed}, round {round}: {outcome:?}"),
            }
            assert_eq!(stored.model().unwrap(), model, "seed {seed}, round {round}");
        }
        stored.tx(|tx| stored.clear(tx)).unwrap();
        assert_eq!(allocated(&stored), 0, "seed {seed} leaks");
    }
}

#[test]
fn damage_gives_errors_and_never_a_panic_a_fault_or_a_hang() {
    let mut refusals = 0;
    for seed in 0..rounds(300) {
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        let stored = create(Stored::new(seed));
        stored
            .tx(|tx| (0..40).try_for_each(|_| step(&mut random, tx, &stored, &mut model).map(drop)))
            .unwrap();

        let words = stored.as_ptr().cast::<u32>();
        // SAFETY: these are within the object's data, and nothing refers to them meanwhile.
        let used: Vec<_> = (0..8192).filter(|index| unsafe { words.add(*index).read() } != 0).collect();
        for _ in 0..random.u8(1..6) {
            let victim = if random.bool() {
                random.usize(..size_of::<Stored>() / 4)
            } else {
                used[random.usize(..used.len())]
            };
            // SAFETY: as above.
            unsafe {
                let (old, other) =
                    (words.add(victim).read(), words.add(used[random.usize(..used.len())]).read());
                let values =
                    [0, u32::MAX, old ^ 1 << random.u8(..16), old.wrapping_add(1), other, random.u32(..)];
                words.add(victim).write(values[random.usize(..values.len())]);
            }
        }

        refusals += u32::from(stored.model().err() == Some(Error::CorruptCollection));
        assert!(format!("{:?}", *stored).starts_with("Stored"));
        for _ in 0..30 {
            let _ = stored.tx(|tx| step(&mut random, tx, &stored, &mut model));
        }
        let _ = stored.tx(|tx| stored.clear(tx));
    }
    assert!(refusals > 50, "only {refusals} damaged objects were noticed");
}
