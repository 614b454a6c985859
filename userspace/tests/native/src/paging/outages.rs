//! A pager that dies, is missing or answers rubbish.

use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::RangeOperation::Allocate;
use libtwz::abi::pager::{Header, RING, ServeFlags, WRITE_TAG};
use libtwz::abi::{Cause, Error, OBJECT_SIZE, ObjectId, Resources};
use libtwz::view::View;

use super::*;

tests![
    threads_that_wait_for_a_dead_pager_go_on_with_the_next,
    a_thread_that_waits_for_the_disk_can_be_killed,
    nothing_is_lost_when_the_pager_is_killed_at_work,
    a_pager_starts_and_serves_when_a_program_has_taken_all_memory,
    a_pager_that_answers_rubbish_causes_only_errors,
    a_user_cannot_stand_in_for_the_pager_or_stop_it,
];

fn pager_context() -> ObjectId {
    libtwz::device::list().find(|device| device.class == nvme::CLASS).unwrap().context
}

fn kill_pager(context: ObjectId) {
    // SAFETY: the pager shares nothing with this program.
    unsafe { sys::context_kill(context) }.unwrap();
}

/// While this lives there is no pager, since init cannot start its thread. Afterwards there is one that has served.
struct Outage(ObjectId, Resources);

impl Outage {
    fn begin() -> Self {
        let mut context = ObjectId::NONE;
        // While init attaches the drive again, it has no context.
        until(|| {
            context = pager_context();
            context != ObjectId::NONE
        });
        let limits = sys::context_stat(context).unwrap().limits;
        sys::context_limit(context, &Resources { threads: 0, ..limits }).unwrap();
        until(|| {
            kill_pager(context);
            sys::context_stat(context).unwrap().used.threads == 0
        });
        Self(context, limits)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        sys::context_limit(self.0, &self.1).unwrap();
        cold(8);
    }
}

fn until_the_others_sleep() {
    until(|| sys::object_stat(View::own().id().unwrap()).unwrap().awake_threads == 1);
}

fn threads_that_wait_for_a_dead_pager_go_on_with_the_next() {
    // There are more readers than tags.
    const READERS: u64 = WRITE_TAG as u64 + 8;
    let (object, written) = (cold(4 * READERS), numbered(16));
    let outage = Outage::begin();
    let readers: Vec<_> = (0..READERS)
        .map(|index| object.address(4 * index * PAGE))
        .map(|at| Thread::spawn(move || peek(at)))
        .collect();
    written.set(8, 7);
    let writer = Thread::spawn(|| sys::object_sync(written.id, 0..16 * PAGE).is_ok().into());
    until_the_others_sleep();
    assert!(readers.iter().chain([&writer]).all(|thread| thread.running.exited().load(SeqCst) == 0));
    drop(outage);
    readers.iter().zip(0..).for_each(|(reader, index)| assert_eq!(reader.join(), Ok(4 * index + 1)));
    assert_eq!(writer.join(), Ok(1));
    advise(&written, 0..16, Advice::Evict);
    assert_eq!(reads_in(|| assert!(is_numbered(&written, 0..16) && written.get(8) == 7)), 16);
}

fn a_thread_that_waits_for_the_disk_can_be_killed() {
    let (object, target) = (cold(16), numbered(1));
    let outage = Outage::begin();
    target.set(8, 7);
    let threads = [
        Thread::spawn(|| peek(object.address(0))),
        Thread::spawn(|| target.copy_from(&[object.range(0, 0, 16 * PAGE)]).is_ok().into()),
        Thread::spawn(|| sys::object_sync(target.id, 0..8).is_ok().into()),
    ];
    until_the_others_sleep();
    assert!(threads.iter().all(|thread| thread.running.exited().load(SeqCst) == 0));
    drop(threads);
    drop(outage);
    assert!(is_numbered(&object, 0..16));
    assert_eq!((target.pages(), target.get(8)), ([1, 0], 7));
}

fn nothing_is_lost_when_the_pager_is_killed_at_work() {
    // So many take several batches.
    const PAGES: u64 = 700;
    let (object, context, mut random) = (stored(), pager_context(), Random(1));
    let rounds = |round: u64| {
        (0..PAGES).for_each(|page| {
            assert_eq!(
                object.word(page * PAGE).swap(round + page, SeqCst),
                if round == 1 { 0 } else { round + page - 1 }
            )
        });
        cool(&object, 0..PAGES);
    };
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| (1..=6).for_each(rounds));
        let transfers = || system().disk_reads + system().disk_writes;
        while !worker.is_finished() {
            let enough = transfers() + 400 + random.below(PAGES);
            until(|| transfers() >= enough || worker.is_finished());
            kill_pager(context);
        }
    });
    drop(Outage::begin());
    assert!((0..PAGES).all(|page| object.get(page * PAGE) == 6 + page));
}

fn a_pager_starts_and_serves_when_a_program_has_taken_all_memory() {
    let (object, ballast) = (cold(128), Raw::new());
    // The memory stays taken, whether or not the child lives to see the refusal.
    Child::fork(|| _ = ballast.apply(&range_spec(Allocate, 0..OBJECT_SIZE / PAGE))).wait();
    assert!(system().free_frames < system().total_frames / 8);
    drop(Outage::begin());
    assert!(is_numbered(&object, 0..128));
    object.set(8, 7);
    cool(&object, 0..128);
    assert_eq!(object.get(8), 7);
}

fn a_pager_that_answers_rubbish_causes_only_errors() {
    let (object, written, queue, mut random) = (cold(8), numbered(8), Raw::new(), Random(1));
    // SAFETY: the header is all atomic words, and the object outlives the reference.
    let header = unsafe { &*queue.mapping.pointer(0).cast::<Header>() };
    let outage = Outage::begin();
    written.set(8, 7);
    let reader = Thread::spawn(|| peek(object.address(0)));
    let writer = Thread::spawn(|| (sys::object_sync(written.id, 0..8 * PAGE) == Err(Error::Io)).into());
    while [&reader, &writer].iter().any(|thread| thread.running.exited().load(SeqCst) == 0) {
        sys::pager_appoint(queue.id, ObjectId::NONE).unwrap();
        for _ in 0..RING {
            // A false success would be believed, so each answer is a failure.
            let tag =
                [0, WRITE_TAG.into(), random.below(32), random.below(1 << 32)][random.below(4) as usize];
            header.answers.iter().for_each(|answer| answer.store(!0 << 32 | tag, SeqCst));
            for word in [&header.frames, &header.bell, &header.requested, &header.answered] {
                word.store(random.below(u64::MAX), SeqCst);
            }
            // Init keeps appointing pagers that it cannot start.
            assert!(matches!(sys::pager_serve(ServeFlags::TIDY), Ok(()) | Err(Error::Denied)));
        }
    }
    assert_eq!((reader.join().map_err(|fault| fault.cause), writer.join()), (Err(Cause::Io), Ok(1)));
    drop(outage);
    cool(&written, 0..8);
    assert_eq!(reads_in(|| assert!(is_numbered(&written, 0..8) && written.get(8) == 7)), 8);
    assert!(is_numbered(&object, 0..8));
}

fn a_user_cannot_stand_in_for_the_pager_or_stop_it() {
    let (drive, pagers) =
        (libtwz::device::list().find(|it| it.class == nvme::CLASS).unwrap(), system().pagers);
    let user = Child::fork(|| {
        become_user(1000);
        let outcomes = [
            sys::pager_appoint(Raw::new().id, ObjectId::NONE),
            sys::pager_mount(),
            sys::pager_serve(ServeFlags::empty()),
            sys::device_detach(drive.id),
            sys::context_attach(drive.context),
            // SAFETY: the pager shares nothing with this program.
            unsafe { sys::context_kill(drive.context) },
        ];
        assert_eq!(outcomes, [Err(Error::Denied); 6]);
    });
    user.succeeds();
    assert_eq!(
        (sys::pager_mount(), sys::pager_serve(ServeFlags::empty())),
        (Err(Error::Exists), Err(Error::Denied))
    );
    assert!(is_numbered(&cold(8), 0..8) && system().pagers == pagers);
}
