//! Running a program: to time it, to sample its objects, or with a placement. Only its first process is watched.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use libtwz::abi::{
    BITMAP_WORDS, Kind, Medium, OBJECT_SIZE, ObjectId, ObjectInfo, PAGE_SIZE, PlaceFlags, PlaceSpec,
    Placement, Protection, SampleFlags, VIEW_SLOT,
};
use libtwz::view::View;
use libtwz::{sys, tier};

use crate::heat::{self, Heat, WINDOWS, Window};
use crate::profile::{Name, Object, Profile};

const FAST: Placement = Placement::on(0).union(Placement::PINNED);
const SLOW: Placement = Placement::on(1).union(Placement::PINNED);
/// Into how many parts an object is cut, for the one that gets both tiers.
const PARTS: usize = 32;
/// Smaller objects are left out.
const LEAST_PAGES: u64 = 8;
/// How soon it looks for new objects to place after it has found one, and at the latest.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(4)];

struct Running {
    child: Child,
    /// That of its process.
    view: View,
    /// The objects that there were before it started, in order.
    earlier: Vec<ObjectId>,
    /// Those that have been seen, with no name if they cannot be placed.
    names: BTreeMap<ObjectId, Option<Name>>,
}

/// The objects that it creates start with `placement`.
fn start(words: &[OsString], placement: Placement, is_quiet: bool) -> io::Result<Running> {
    let (mut command, (mut reader, writer)) = (Command::new(&words[0]), io::pipe()?);
    command.args(&words[1..]);
    let (mut earlier, mut batch) = (Vec::new(), [ObjectId::NONE; 256]);
    while let Ok(count @ 1..) = sys::object_list(earlier.last().copied().unwrap_or_default(), &mut batch) {
        earlier.extend(&batch[..count]);
    }
    if is_quiet {
        command.stdin(Stdio::null()).stdout(Stdio::null());
    }
    let prepare = move || {
        sys::object_place(ObjectId::NONE, &tier::whole(placement, PlaceFlags::LATER))
            .map_err(io::Error::other)?;
        let view = View::own().id().map_err(io::Error::other)?;
        (&writer).write_all([view.low, view.high].map(u64::to_le_bytes).as_flattened())
    };
    // SAFETY: the process has one thread, so its child may do anything.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
    let mut words = [[0; 8]; 2];
    reader.read_exact(words.as_flattened_mut())?;
    match View::open(ObjectId { low: u64::from_le_bytes(words[0]), high: u64::from_le_bytes(words[1]) }) {
        Ok(view) => Ok(Running { child, view, earlier, names: BTreeMap::new() }),
        Err(_) => child
            .wait()
            .and(Err(io::Error::other("it ends at once, or runs with other rights, and cannot be watched"))),
    }
}

impl Running {
    /// Those of its objects that can be placed. The two slots beside the view's are the system's, and so is what `fork` has made.
    fn objects(&mut self) -> Vec<(Name, ObjectId)> {
        let (mut objects, mut made) = (Vec::new(), 0);
        for (slot, entry) in self.view.entries().filter(|(slot, _)| slot.abs_diff(VIEW_SLOT) > 1) {
            let christen = || {
                sys::object_stat(entry.id).ok().filter(is_movable)?;
                if slot < VIEW_SLOT {
                    Some(Name::Memory(slot))
                } else if self.earlier.binary_search(&entry.id).is_ok() {
                    Some(Name::Found(entry.id))
                } else {
                    sys::object_locate(entry.id).ok()?.placement.tier().map(|_| Name::Made(made))
                }
            };
            let name = *self.names.entry(entry.id).or_insert_with(christen);
            made += u32::from(matches!(name, Some(Name::Made(_))));
            objects.extend(name.map(|name| (name, entry.id)));
        }
        objects
    }

    fn run_time(&self) -> u64 {
        self.view.id().and_then(sys::object_stat).map_or(0, |record| record.run_time)
    }

    /// A failed run says nothing about the program.
    fn finish(mut self) -> io::Result<()> {
        drop(self.view);
        let status = self.child.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("it failed while it was profiled ({status})")))
        }
    }
}

fn is_movable(record: &ObjectInfo) -> bool {
    record.kind == Kind::Data as u32
        && record.medium != Medium::Nvm as u32
        && record.caller_rights.contains(Protection::READ_WRITE)
}

fn time(words: &[OsString], placement: Placement) -> io::Result<f64> {
    let began = Instant::now();
    start(words, placement, true)?.finish().map(|()| began.elapsed().as_nanos() as f64)
}

/// Runs `work` with the process kept to one CPU, so that the program stands still while it is sampled.
fn on_one_cpu<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let check = |outcome: i32| if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: zeros are an empty set, and each call gets a whole one.
    unsafe {
        let (mut all, mut one, size) = (std::mem::zeroed(), std::mem::zeroed(), size_of::<libc::cpu_set_t>());
        check(libc::sched_getaffinity(0, size, &mut all))?;
        libc::CPU_SET((0..8 * size).find(|&cpu| libc::CPU_ISSET(cpu, &all)).unwrap_or(0), &mut one);
        check(libc::sched_setaffinity(0, size, &one))?;
        let outcome = work();
        check(libc::sched_setaffinity(0, size, &all)).and(outcome)
    }
}

/// What has been seen of each object, with its label.
type Seen = BTreeMap<Name, (Heat, String)>;

fn sample(words: &[OsString], label: impl Fn(&ObjectInfo) -> String) -> io::Result<Seen> {
    let (mut running, mut seen, mut bitmap) = (start(words, FAST, true)?, Seen::new(), vec![0; BITMAP_WORDS]);
    let (mut known, mut last_time) = (BTreeSet::new(), 0);
    while running.child.try_wait()?.is_none() {
        let (mut round, mut times) = (BTreeMap::<Name, [Window; WINDOWS.len()]>::new(), [0.0; WINDOWS.len()]);
        for (index, length) in WINDOWS.into_iter().enumerate() {
            thread::sleep(Duration::from_nanos(length));
            let time = running.run_time();
            times[index] = time.saturating_sub(std::mem::replace(&mut last_time, time)) as f64;
            for (name, id) in running.objects() {
                let Some(record) = sys::object_stat(id).ok().filter(|it| it.resident_pages >= LEAST_PAGES)
                else {
                    continue;
                };
                let (heat, text) = seen.entry(name).or_default();
                if record.resident_pages > heat.pages {
                    (heat.pages, *text) = (record.resident_pages, label(&record));
                }
                let is_new = known.insert(id);
                if sys::object_sample(id, SampleFlags::empty(), &mut bitmap).is_ok_and(|it| it.used > 0) {
                    let words = (0..).zip(bitmap.iter().copied()).filter(|(_, word)| *word != 0).collect();
                    heat.note_pages(&words);
                    // The first sample of an object sees every page that has been mapped.
                    (!is_new).then(|| round.entry(name).or_default()[index].words = words);
                }
            }
        }
        for (name, mut windows) in round {
            windows.iter_mut().zip(times).for_each(|(window, time)| window.time = time);
            seen.entry(name).or_default().0.add_round(&windows);
        }
    }
    running.finish().map(|()| seen)
}

/// Runs the command three times, with no input and no output: in fast memory, sampled, and in slow memory. `cache` is the size of
/// the last level.
pub fn profile(words: &[OsString], cache: f64, label: impl Fn(&ObjectInfo) -> String) -> io::Result<Profile> {
    let (fast, seen, slow) = (time(words, FAST)?, on_one_cpu(|| sample(words, label))?, time(words, SLOW)?);
    let misses = heat::misses(&seen.values().map(|(heat, _)| heat).collect::<Vec<&Heat>>(), cache);
    let object = |((name, (heat, label)), misses): ((Name, (Heat, String)), f64)| Object {
        name,
        pages: heat.pages,
        misses: misses.round(),
        marks: heat.marks(PARTS),
        label: label.replace(char::is_control, " "),
    };
    let objects: Vec<Object> = seen.into_iter().zip(misses).map(object).collect();
    if objects.is_empty() {
        Err(io::Error::other("it ends too soon to be profiled"))
    } else {
        Ok(Profile::new([fast, slow], cache, objects))
    }
}

/// Runs the command with `slow` percent of the profile's pages in slow memory.
pub fn apply(words: &[OsString], profile: &Profile, slow: u32) -> io::Result<ExitStatus> {
    let boundary = |(object, share): (&Object, f64)| {
        (
            object.name,
            if share >= 1.0 {
                OBJECT_SIZE
            } else if share > 0.0 {
                u64::from(object.page_at(share)) * PAGE_SIZE
            } else {
                0
            },
        )
    };
    let (plan, mut placed) =
        (profile.shares(slow).map(boundary).collect::<BTreeMap<Name, u64>>(), BTreeSet::new());
    let (mut running, mut pause) = (start(words, if slow == 100 { SLOW } else { FAST }, false)?, PAUSES[0]);
    while running.child.try_wait()?.is_none() {
        pause = PAUSES[1].min(pause * 5 / 4);
        for (id, &boundary) in
            running.objects().into_iter().filter_map(|(name, id)| Some((id, plan.get(&name)?)))
        {
            if placed.insert(id) {
                place(id, boundary);
                pause = PAUSES[0];
            }
        }
        thread::sleep(pause);
    }
    drop(running.view);
    placed.into_iter().for_each(|id| _ = tier::place(id, Placement::empty()));
    running.child.wait()
}

/// Makes an object fast below `boundary`, and slow from there on. It may have ended, and what does not fit stays.
fn place(id: ObjectId, boundary: u64) {
    let all = PlaceFlags::LATER | PlaceFlags::PAGES | PlaceFlags::RECORDS;
    let tail = tier::whole(SLOW, if boundary == 0 { all } else { PlaceFlags::PAGES });
    let head = (boundary > 0).then_some(PlaceSpec { length: boundary, ..tier::whole(FAST, all) });
    for spec in
        head.into_iter().chain([PlaceSpec { offset: boundary, length: OBJECT_SIZE - boundary, ..tail }])
    {
        let _ = sys::object_place(id, &spec);
    }
}

/// The size of the CPU's last level of cache, if it tells.
pub fn cache_size() -> Option<f64> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    let leaves = [4, 0x8000_001d].into_iter().filter(|&leaf: &u32| __cpuid(leaf & 1 << 31).eax >= leaf);
    let caches = leaves.flat_map(|leaf| {
        (0..8).map(move |index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 0x1f != 0)
    });
    let size = |cache: std::arch::x86_64::CpuidResult| {
        [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx]
            .iter()
            .map(|&count| f64::from(count) + 1.0)
            .product()
    };
    let older =
        (__cpuid(1 << 31).eax >= 0x8000_0006).then(|| f64::from(__cpuid(0x8000_0006).edx >> 18) * 524_288.0);
    caches.map(size).chain(older).max_by(f64::total_cmp).filter(|&size| size > 0.0)
}
