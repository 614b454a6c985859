//! The simulator can fail: each of these programs has one flaw, which must be found, and its twin has none.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use libtwz::durable::{self, Medium};
use libtwz::lock::{Lock, Token};
use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{CreateSpec, ObjectFlags, ObjectId, Protection};

use crate::landing::Landing;
use crate::*;

type Words = [AtomicU64; 8];
type Run = fn(Script<'_>) -> Result<()>;

const EFFORT: Effort = Effort { states: 400, every_fence: true, seed: 1 };

/// A process must not fork while another of its threads has an image open.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn scenario(run: Run) -> Scenario {
    Scenario::new("test", run).frames(16)
}

fn sweep(scenario: Scenario) -> Result<(), Failure> {
    Survey::new(scenario).unwrap().sweep(EFFORT)
}

/// The failure of `flawed`, whose seed must replay it. `sound` must pass.
fn flaw_of(flawed: Run, sound: Run) -> Failure {
    let _alone = alone();
    sweep(scenario(sound)).unwrap();
    let failure = sweep(scenario(flawed)).expect_err("the flaw is found");
    let again = replay(scenario(flawed), &failure.seed.to_string().parse().unwrap(), None).unwrap_err();
    assert_eq!(again.to_string(), failure.to_string());
    failure
}

fn create(flags: ObjectFlags, anchor: ObjectId) -> Result<ObjectId> {
    let flags = flags | ObjectFlags::PERSISTENT;
    Ok(sys::object_create(&CreateSpec { flags, anchor, ..CreateSpec::default() }, &[])?)
}

/// An object whose first page has a frame.
fn object() -> Result<ObjectId> {
    let id = create(ObjectFlags::empty(), ObjectId::NONE)?;
    with(id, |words| set(&words[0], 0)).map(|()| id)
}

fn with<T>(id: ObjectId, work: impl FnOnce(&Words) -> Result<T>) -> Result<T> {
    work(Mapping::new(id, Protection::READ_WRITE)?.at(0))
}

fn get(id: ObjectId, index: usize) -> Result<u64> {
    with(id, |words| Ok(words[index].load(Relaxed)))
}

#[track_caller]
fn settle<T: ?Sized>(place: &T) -> Result<()> {
    durable::persist(Medium::Paged, durable::addresses(place))?;
    Ok(durable::barrier(Medium::Paged)?)
}

#[track_caller]
fn set(word: &AtomicU64, value: u64) -> Result<()> {
    word.store(value, Relaxed);
    settle(word)
}

/// The first word goes from zero to one.
fn one_word(script: Script<'_>, write: fn(&Words) -> Result<()>) -> Result<()> {
    let id = object()?;
    script.start(0, move || get(id, 0)).atomic(1, || with(id, write))
}

fn sound_word(script: Script<'_>) -> Result<()> {
    one_word(script, |words| set(&words[0], 1))
}

#[test]
fn an_acknowledged_store_must_have_been_flushed_and_fenced() {
    fn flushes_the_next_word(words: &Words) -> Result<()> {
        words[0].store(1, Relaxed);
        settle(&words[1])
    }
    fn leaves_the_fence_to_the_kernel(words: &Words) -> Result<()> {
        words[0].store(1, Relaxed);
        durable::persist(Medium::Paged, durable::addresses(&words[0]))?;
        create(ObjectFlags::DELETED, ObjectId::NONE).map(drop)
    }
    let flaws: [Run; 2] = [
        |script| one_word(script, flushes_the_next_word),
        |script| one_word(script, leaves_the_fence_to_the_kernel),
    ];
    for flawed in flaws {
        assert!(flaw_of(flawed, sound_word).to_string().contains("promised 1\n   found 0"));
    }
}

#[test]
fn a_value_that_was_held_only_in_between_can_come_back() {
    fn detour(words: &Words) -> Result<()> {
        std::hint::black_box(&words[0]).store(7, Relaxed);
        set(std::hint::black_box(&words[0]), 1)
    }
    assert!(flaw_of(|script| one_word(script, detour), sound_word).to_string().contains("found 7"));
}

/// The second word says that the first is valid.
fn publish<const IS_ORDERED: bool>(script: Script<'_>) -> Result<()> {
    let id = object()?;
    let mut steps = script.start(None, move || Ok((get(id, 1)? == 1).then_some(get(id, 0)?)));
    steps.atomic(Some(5), || {
        with(id, |words| {
            if IS_ORDERED {
                set(&words[0], 5)?
            } else {
                words[0].store(5, Relaxed)
            }
            words[1].store(1, Relaxed);
            settle(&words[..2])
        })
    })
}

#[test]
fn words_of_one_cache_line_land_in_any_order() {
    assert!(flaw_of(publish::<false>, publish::<true>).to_string().contains("found Some(0)"));
}

/// Two words change together under a redo log: the third is the new value, and is zero when there is none.
fn redo<const CLEARS_FIRST: bool>(script: Script<'_>) -> Result<()> {
    let apply = |words: &Words, value| {
        words[..2].iter().try_for_each(|word| set(word, value)).and_then(|()| set(&words[2], 0))
    };
    let recover = move |words: &Words| {
        let value = words[2].load(Relaxed);
        if value != 0 {
            set(&words[2], if CLEARS_FIRST { 0 } else { value })?;
            apply(words, value)?;
        }
        Ok([0, 1].map(|index| words[index].load(Relaxed)))
    };
    let id = object()?;
    let mut steps = script.start([0, 0], move || with(id, recover));
    steps.atomic([3, 3], || with(id, |words| set(&words[2], 3).and_then(|()| apply(words, 3))))
}

#[test]
fn recovery_is_cut_too() {
    assert_eq!(flaw_of(redo::<true>, redo::<false>).seed.cuts.len(), 2);
}

/// The sequel copies the first word to the second, which must never be ahead of it.
fn copy_after<const PERSISTS: bool>(script: Script<'_>) -> Result<()> {
    let id = object()?;
    let mut steps = script.start((0, 0), move || Ok((get(id, 0)?, get(id, 1)?)));
    steps.sequel(move |&(found, _), steps| {
        let copy =
            |words: &Words| settle(&words[..usize::from(PERSISTS)]).and_then(|()| set(&words[1], found));
        steps.atomic((found, found), || with(id, copy))
    });
    steps.atomic((1, 0), || with(id, |words| set(&words[0], 1)))
}

#[test]
fn what_a_killed_program_left_can_still_be_lost() {
    assert_eq!(flaw_of(copy_after::<false>, copy_after::<true>).seed.cuts[0].landing, Landing::Kill);
    let _alone = alone();
    sweep(scenario(copy_after::<false>).without_kills()).unwrap();
}

/// A scratch object is tied to another for a while.
fn scratch<const SWEEPS: bool>(script: Script<'_>) -> Result<()> {
    let anchor = object()?;
    let sweep = move || {
        let mut ties = [Default::default()];
        let count = if SWEEPS { sys::object_tied(anchor, ObjectId::NONE, &mut ties)? } else { 0 };
        Ok(ties[..count].iter().try_for_each(|tie| sys::object_untie(tie.id, anchor))?)
    };
    script
        .start((), sweep)
        .atomic((), || Ok(sys::object_untie(create(ObjectFlags::DELETED, anchor)?, anchor)?))
}

#[test]
fn a_leaked_object_is_found_unasked() {
    assert!(flaw_of(scratch::<false>, scratch::<true>).to_string().contains("has leaked"));
}

/// The second step relies on a flush that the first leaves undone, and that the observer happens to do.
fn leftover<const FLUSHES: bool>(script: Script<'_>) -> Result<()> {
    let id = object()?;
    let observe = move || with(id, settle).and_then(|()| Ok((get(id, 0)? == 1).then_some(get(id, 1)?)));
    let mut steps = script.start(None, observe);
    let prepare = |words: &Words| {
        words[1].store(5, Relaxed);
        settle(&words[..2 * usize::from(FLUSHES)])
    };
    steps.observed(|| with(id, prepare))?;
    steps.observed(|| with(id, |words| set(&words[0], 1)))
}

#[test]
fn the_observer_cannot_cover_for_a_step() {
    assert!(flaw_of(leftover::<false>, leftover::<true>).to_string().contains("found Some(0)"));
}

#[test]
fn a_locks_holder_is_dead_after_a_crash() {
    fn run(script: Script<'_>) -> Result<()> {
        let id = object()?;
        let lock = move |work: fn(&Lock) -> Result<()>| {
            let object = Mapping::new(id, Protection::READ_WRITE)?;
            let guard = object.at::<Lock>(0).lock(Token::current()?);
            work(object.at(0)).map(|()| guard.holder_died)
        };
        script.start(false, move || lock(|_| Ok(()))).atomic(false, || lock(|lock| settle(lock))).map(drop)
    }
    assert!(flaw_of(run, sound_word).to_string().contains("found true"));
}

/// An unflushed store, with an observer that does `misbehave` if it is lost.
fn fragile(script: Script<'_>, misbehave: fn()) -> Result<()> {
    let id = object()?;
    let observe = move || Ok((get(id, 0)? != get(id, 1)?).then(misbehave).is_some());
    let write = |words: &Words| words[..2].iter().try_for_each(|word| set(word, 1));
    script.start(false, observe).atomic(false, || with(id, write))
}

#[test]
fn a_recovery_that_panics_crashes_or_never_ends_yields_its_seed() {
    fn spin() {
        loop {
            std::hint::spin_loop();
        }
    }
    fn sleep() {
        _ = libtwz::event::wait_any(&[], licorice_abi::FOREVER);
    }
    let _alone = alone();
    let cases: [(Run, &str); 4] = [
        (|script| fragile(script, || panic!("torn")), "it panicked: torn"),
        (|script| fragile(script, || std::process::abort()), "it crashed"),
        (|script| fragile(script, sleep), "sleeps for ever"),
        (|script| fragile(script, spin), "it never ends"),
    ];
    for (run, text) in cases {
        let ending = isolate(true, || Ok(sweep(scenario(run))?)).unwrap();
        assert!(
            matches!(&ending, Ending::Failed(seed, how) if seed.cuts.len() == 1 && how.contains(text)),
            "{ending:?}"
        );
    }
}

#[test]
fn a_needed_site_is_missed_and_a_redundant_one_survives() {
    const FIRST: u32 = line!() + 2;
    fn twice(words: &Words) -> Result<()> {
        set(&words[0], 1)?;
        set(&words[1], 1)
    }
    let _alone = alone();
    let scenario = scenario(|script| one_word(script, twice));
    let verdicts =
        mutate(&mut [Survey::new(scenario).unwrap()], 1, |site| site.file == file!(), |_| true).unwrap();
    let mut survivors = Vec::new();
    for (site, verdict) in verdicts {
        match verdict {
            Verdict::Caught(seed, _) => {
                assert!(replay(scenario, &seed, Some(&site.to_string())).is_err());
                replay(scenario, &seed, None).unwrap();
            }
            Verdict::Survived(_) => survivors.push(format!("{} {}", site.line - FIRST, site.action)),
        }
    }
    // Either fence will do, and nobody looks at the second word.
    assert_eq!(survivors, ["0 fence", "1 flush", "1 fence"]);
}

#[test]
fn a_scenario_that_is_wrong_by_itself_says_so() {
    let _alone = alone();
    let fails: Run = |_| bail!("no good");
    for (run, text) in [(fails, "no good"), (|_| Ok(()), "it never started")] {
        let error = Survey::new(scenario(run)).err().unwrap();
        assert_eq!(format!("{error:#}"), format!("test fails with no crash at all: {text}"));
    }
}
