//! Starting the pager, and starting it again whenever it ends.
//!
//! That is a thread's only job, since the process service may itself be waiting for the disk. Each pager is a snapshot of
//! one view, so starting it takes a few kernel calls, and neither the heap nor a mapping.

use core::arch::naked_asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libtwz::event::{sleep_while_alive, wait_any};
use libtwz::mapping::Mapping;
use libtwz::view::{self, View};
use libtwz::{device, sys};
use licorice_abi::pager::Launch;
use licorice_abi::{
    Channel, CopyRange, CreateSpec, FOREVER, Hold, InfoFlags, Kind, OBJECT_SIZE, ObjectFlags, ObjectId,
    Ownership, PAGE_SIZE, Protection, SnapshotFlags, SpawnSpec, UpcallSpec,
};
use licorice_archive::Content;
use licorice_archive::init::Init;
use twix_shared::protocol::Record;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::support::{self, stop};
use crate::system_object;

const PATH: &[u8] = b"boot/pager";
/// The pager's stack starts below its [`Launch`].
const LAUNCH_ADDRESS: u64 = OBJECT_SIZE - 64;
/// The least time from one start to the next, in nanoseconds.
const PAUSE: u64 = 100_000_000;
const STACK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Recipe {
    launch: Launch,
    context: ObjectId,
    view: ObjectId,
    entry: u64,
}

static RECIPE: Record<Recipe> = Record::new(zerocopy::transmute!([0_u8; size_of::<Recipe>()]));
/// That of the latest pager's thread.
static TOKEN: AtomicU64 = AtomicU64::new(0);
/// The first is the thread's own, and the second takes the frames of its faults.
static STACKS: [Stack; 2] = [const { Stack([const { AtomicU64::new(0) }; _]) }; 2];

#[repr(align(16))]
struct Stack([AtomicU64; STACK_BYTES / 8]);

/// Starts the pager that is in the first `length` bytes of `initrd`, and returns when the store is mounted.
pub fn start(initrd: &Mapping, length: u64) -> sys::Result<()> {
    // SAFETY: the kernel filled this many bytes of the object, and nothing writes to it.
    let archive = unsafe { core::slice::from_raw_parts(initrd.pointer(0), length as usize) };
    let file = licorice_archive::entries(archive)
        .flatten()
        .filter(|it| (it.prefix, it.path) == (&[][..], PATH))
        .last();
    let Some(Content::File { bytes, .. }) = file.map(|entry| entry.content) else {
        stop(format_args!("store=disk, and the initrd has no boot/pager"))
    };
    let program = Init::check(bytes, PAGE_SIZE..OBJECT_SIZE / 2)
        .unwrap_or_else(|it| stop(format_args!("boot/pager {it}")));
    let Some(drive) = device::list().find(|device| device.class == nvme::CLASS) else {
        stop(format_args!("store=disk, and the machine has no NVMe drive"))
    };

    let context = sys::object_create(&CreateSpec { kind: Kind::Context as u32, ..system_object() }, &[])?;
    // Deleted objects may have the last of memory. Their ties keep them.
    let (spec, mut recipe) =
        (CreateSpec { flags: ObjectFlags::DELETED, ..system_object() }, Recipe::new_zeroed());
    let create =
        |spec| sys::object_create_as(&spec, &[], &Ownership { owner: context, ..Ownership::default() });
    recipe.launch = Launch { queue: create(spec)?, device: drive.id, memory: create(spec)? };
    let image = create(CreateSpec { flags: spec.flags | ObjectFlags::NULL_PAGE, ..spec })?;
    for segment in program.segments() {
        let (source_offset, length) =
            (segment.bytes.as_ptr().addr() as u64 - initrd.address(), segment.bytes.len() as u64);
        let range = CopyRange { source: initrd.id(), source_offset, target_offset: segment.address, length };
        // SAFETY: nothing refers into the new object.
        unsafe { sys::object_copy(image, &[range]) }?;
    }
    // SAFETY: the place is aligned and mapped, and nothing refers to it.
    unsafe {
        Mapping::new(image, Protection::READ_WRITE)?
            .pointer(LAUNCH_ADDRESS)
            .cast::<Launch>()
            .write(recipe.launch)
    };
    let (view, hold) = (View::create(None)?, Hold::keeping(Protection::all()) | Hold::PRIVATE);
    (recipe.context, recipe.view, recipe.entry) = (context, view.id()?, program.entry);
    sys::view_hold(recipe.view, image, hold)?;
    view.map_at(0, view::held_entry(image, hold))?;
    sys::object_tie(recipe.view, ObjectId::ROOT_CONTEXT)?;
    RECIPE.set(recipe);

    launch()?;
    let [own, faults] = STACKS.each_ref().map(|stack| stack.0.as_ptr().addr() as u64);
    let image = View::own().entry(0).ok_or(licorice_abi::Error::BadAddress)?.id;
    support::allocate(
        image,
        own / PAGE_SIZE * PAGE_SIZE..(faults + STACK_BYTES as u64).next_multiple_of(PAGE_SIZE),
    )?;
    let entry = enter as *const () as u64;
    let upcall = UpcallSpec {
        entry,
        stack_bottom: faults,
        stack_top: faults + STACK_BYTES as u64,
        ..UpcallSpec::default()
    };
    // SAFETY: the thread uses its own stacks, and shares only atomics.
    unsafe { sys::thread_spawn(&SpawnSpec { entry, upcall, ..SpawnSpec::default() }) }?;
    sys::pager_mount()
}

/// Attaching the drive again cuts it off from what the last pager had pinned.
fn launch() -> sys::Result<()> {
    let Recipe { launch, context, view, entry } = RECIPE.get();
    let view = sys::view_snapshot(view, context, SnapshotFlags::empty())?;
    let spec = SpawnSpec {
        view,
        context,
        entry,
        stack: LAUNCH_ADDRESS - 8,
        argument: LAUNCH_ADDRESS,
        ..SpawnSpec::default()
    };
    let started = sys::device_attach(launch.device, context)
        .and_then(|()| sys::pager_appoint(launch.queue, view))
        // SAFETY: the thread runs in a view of its own.
        .and_then(|()| unsafe { sys::thread_spawn(&spec) })
        .map(|(_, token)| TOKEN.store(token, Relaxed));
    started.and(sys::object_untie(view, context))
}

/// The thread starts here, and starts over here if it faults, as it can when there is no memory for a page table.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!("cld", "lea rsp, [rip + {stacks} + {size}]", "call {watch}", stacks = sym STACKS, size = const STACK_BYTES, watch = sym watch)
}

extern "C" fn watch() -> ! {
    let now =
        || sys::system_info(InfoFlags::empty()).map_or(0, |system| system.clock.since_boot(sys::ticks()));
    loop {
        let earliest = now() + PAUSE;
        while wait_any(&[sleep_while_alive(TOKEN.load(Relaxed))], FOREVER).is_err() {}
        let _ = wait_any(&[], earliest);
        if launch().is_ok() {
            let _ = sys::channel_write(Channel::Log, b"init: the pager has ended, and another has started\n");
        }
    }
}
