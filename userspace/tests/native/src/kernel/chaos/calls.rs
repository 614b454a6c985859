//! The random tester's calls: every one but `PowerOff`.

use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{
    Call, Channel, Control, CopyRange, CreateSpec, GateSpec, GateStack, Kind, OBJECT_SIZE, ObjectFlags,
    ObjectId, PinSpec, PlaceFlags, PlaceSpec, Placement, Policy, PolicyFlags, Protection, RangeSpec,
    Resources, SpawnSpec, SyncOperation,
};

use super::worker::{self, REMEMBERED, RESULTS, Worker};
use crate::support::*;

/// How often each is chosen. Those that tend to end a round are rare.
#[rustfmt::skip]
pub const WEIGHTS: &[(Call, u64)] = {
    use Call::*;
    &[
        (ObjectCreate, 200), (ObjectCreateAs, 50), (ObjectDelete, 50), (ObjectCopy, 100), (ObjectTie, 80),
        (ObjectUntie, 80), (ObjectRange, 200), (ObjectStat, 30), (ObjectUpdate, 30), (ObjectAssign, 30),
        (ObjectList, 5), (ObjectSync, 20), (ObjectTied, 20), (ObjectSeek, 20), (ObjectGrants, 20),
        (ViewHold, 100), (ViewRelease, 100), (ViewInvalidate, 30), (ViewSnapshot, 15), (ViewWatch, 30), (Become, 5),
        (ThreadSpawn, 40), (ThreadExit, 1), (ThreadControl, 30), (ThreadUpcall, 30), (ThreadKill, 4), (ThreadSync, 80),
        (ContextGrant, 60), (ContextAttach, 30), (ContextSwitch, 30), (ContextDetach, 30), (ContextAssign, 4),
        (ContextRevoke, 40), (ContextInclude, 40), (ContextIncluded, 20), (ContextRights, 20), (ContextStat, 20),
        (ContextLimit, 5), (ContextKill, 2), (GateCreate, 40), (GateCall, 100), (GateReturn, 5),
        (SystemInfo, 10), (SystemIo, 10), (SystemCollect, 4), (SystemIdle, 4), (ThreadPin, 10), (ViewTake, 30),
        (ObjectAdvise, 60), (StoreBarrier, 10), (PagerAppoint, 4), (PagerMount, 2), (PagerServe, 2),
        (DeviceList, 10), (DeviceAttach, 15), (DeviceDetach, 4), (DevicePin, 80), (DeviceUnpin, 10),
        (SystemNodes, 5), (ObjectPlace, 150), (ObjectLocate, 20), (ObjectSample, 60), (ObjectConvert, 40),
        (TierGovern, 10), (TierPolicy, 5), (TierChanges, 10),
    ]
};

/// Up to six argument words, from IDs and single words.
macro_rules! words {
    ($($id:expr),* $(; $($word:expr),*)?) => {{
        let (ids, rest): (&[ObjectId], &[u64]) = (&[$($id),*], &[$($($word),*)?]);
        let mut given = ids.iter().flat_map(|id| [id.low, id.high]).chain(rest.iter().copied());
        [(); 6].map(|()| given.next().unwrap_or(0))
    }};
}

impl Worker {
    pub fn call(&mut self) {
        let mut choice = self.random.below(WEIGHTS.iter().map(|(_, weight)| weight).sum());
        let is_chosen =
            |&&(_, weight): &&(Call, u64)| choice.checked_sub(weight).map(|rest| choice = rest).is_none();
        match WEIGHTS.iter().find(is_chosen).map_or(Call::ObjectStat, |&(call, _)| call) {
            call @ (Call::ObjectCreate | Call::ObjectCreateAs) => self.create(call),
            Call::ThreadSpawn => self.spawn(),
            Call::GateCreate => self.create_gate(),
            Call::ViewSnapshot => {
                let arguments =
                    words!(self.id_or_none(Kind::View), self.id_or_none(Kind::Data); self.below(2));
                self.make_object(Call::ViewSnapshot, arguments, Kind::View);
            }
            call => self.with_structures(call),
        }
    }

    fn make_object(&mut self, call: Call, arguments: [u64; 6], kind: Kind) {
        if let Some(id) = self.make(call, arguments) {
            self.board.remember(kind, 1 + self.random.below(REMEMBERED as u64 - 1) as usize, id);
        }
    }

    fn sources(&mut self) -> ([CopyRange; 3], u64) {
        let range = |()| CopyRange {
            source: self.any_id(),
            source_offset: self.offset(),
            target_offset: self.offset(),
            length: self.length(),
        };
        ([(); 3].map(range), self.below(4))
    }

    fn create(&mut self, call: Call) {
        let kind = self.pick(&[Kind::Data, Kind::Data, Kind::Data, Kind::Data, Kind::View, Kind::Context]);
        let spec = CreateSpec {
            kind: if self.one_in(32) { self.below(8) as u32 } else { kind as u32 },
            flags: self.flags(ObjectFlags::all()),
            settings: self.settings(),
            hold: self.hold_or_none(),
            placement: if self.one_in(4) { self.placement() } else { Placement::empty() },
            anchor: if self.one_in(4) { self.any_id() } else { ObjectId::NONE },
            parent: if kind == Kind::View && !self.one_in(8) {
                self.id_of(Kind::View)
            } else {
                ObjectId::NONE
            },
            id: if self.one_in(16) {
                ObjectId { low: self.random.below(3), high: 7 }
            } else {
                ObjectId::NONE
            },
        };
        let ((sources, count), ownership) = (self.sources(), self.ownership());
        let count = if self.one_in(4) { count } else { 0 };
        let arguments = words!(; self.input(&spec), self.input(&sources), count, self.input(&ownership));
        self.make_object(call, arguments, kind);
    }

    fn spawn(&mut self) {
        let spec = SpawnSpec {
            view: self.id_or_none(Kind::View),
            context: self.id_or_none(Kind::Context),
            entry: self.code(),
            stack: self.place(),
            argument: self.place(),
            fs_base: self.below(PAGE),
            gs_base: self.below(PAGE),
            upcall: self.upcall(),
            hold: self.hold_or_none(),
            reserved: self.one_in(64).into(),
        };
        let arguments = words!(; self.input(&spec));
        self.make_object(Call::ThreadSpawn, arguments, Kind::Thread);
    }

    fn create_gate(&mut self) {
        let stacks = [1, 2, 3].map(|index| {
            let top = if self.one_in(8) { self.place() } else { self.lane + RESULTS + (8 + index) * PAGE };
            GateStack { top, fs_base: self.below(PAGE), gs_base: 0, upcall: self.upcall() }
        });
        let spec = GateSpec {
            view: self.id_or_none(Kind::View),
            context: self.id_or_none(Kind::Context),
            entry: self.code(),
            cookie: 0,
            stacks: self.input(&stacks),
            stack_count: self.pick(&[0, 1, 1, 2, 3, 3, 3, 65]),
            flags: self.flags(ObjectFlags::DELETED),
            settings: self.settings(),
            hold: self.hold_or_none(),
            reserved: self.one_in(64).into(),
        };
        let arguments = words!(; self.input(&spec));
        self.make_object(Call::GateCreate, arguments, Kind::Gate);
    }

    /// Makes a call, with any structure that it reads on this frame.
    fn with_structures(&mut self, call: Call) {
        let id = self.any_id();
        let make = |worker: &mut Self, arguments| _ = worker.make(call, arguments);
        match call {
            Call::ObjectCopy => {
                let (sources, count) = self.sources();
                let arguments = words!(id; self.input(&sources), count);
                make(self, arguments);
            }
            Call::ObjectRange => {
                let (offset, target_offset) = (self.page(), self.page());
                let spec = RangeSpec {
                    operation: self.pick(&[0, 1, 2, 3, 3, 4, 4, 5, 6]),
                    protection: self.rights(),
                    offset: self.mostly(offset),
                    length: if self.one_in(8) { self.length() } else { (1 + self.random.below(4)) * PAGE },
                    target: self.id_of(Kind::Data),
                    target_offset: self.mostly(target_offset),
                };
                let arguments = words!(self.id_of(Kind::Data); self.input(&spec));
                make(self, arguments);
            }
            Call::ObjectUpdate | Call::ObjectAssign => {
                let (settings, ownership) = (self.settings(), self.ownership());
                let arguments = words!(id; self.input(&settings), self.input(&ownership));
                make(self, arguments);
            }
            Call::ThreadSync => {
                let operations = [(); 3].map(|()| {
                    let address = self.place();
                    SyncOperation { kind: self.below(5), address: self.mostly(address), value: self.below(3) }
                });
                // It is in nanoseconds since boot, and soon over.
                let deadline = if self.one_in(4) { self.now() + 100_000 } else { 0 };
                let arguments = words!(; self.input(&operations), self.below(4), deadline);
                make(self, arguments);
            }
            Call::ThreadControl => {
                let own = worker::spec(self.lane).upcall;
                let arguments = match self.below(7) {
                    // A worker keeps its own entry, as another could be entered with a stack that is not its own.
                    set if set == Control::SetUpcall as u64 => {
                        words!(; set, self.mostly((&raw const own).expose_provenance() as u64))
                    }
                    other => words!(; other, self.output(), self.below(200)),
                };
                make(self, arguments);
            }
            Call::DevicePin | Call::DeviceUnpin => {
                let (offset, length) = (self.page(), (1 + self.random.below(4)) * PAGE);
                let spec = PinSpec {
                    object: self.id_of(Kind::Data),
                    offset: self.mostly(offset),
                    length: if self.one_in(8) { self.length() } else { length },
                    rights: if self.one_in(8) { self.rights() } else { Protection::READ_WRITE },
                    reserved: self.one_in(64).into(),
                };
                let arguments = words!(self.device(); self.input(&spec), self.output());
                make(self, arguments);
            }
            Call::ObjectPlace => {
                let (offset, bitmap) = (if self.one_in(2) { 0 } else { self.page() }, self.place());
                let spec = PlaceSpec {
                    placement: self.placement(),
                    flags: PlaceFlags::from_bits_retain(self.below(32) as u32),
                    offset: self.mostly(offset),
                    length: if self.one_in(2) { self.length() } else { OBJECT_SIZE - offset },
                    bitmap: if self.one_in(8) { self.mostly(bitmap) } else { 0 },
                    most: self.pick(&[0, 1, 70, u64::MAX, u64::MAX]),
                };
                let arguments = words!(id; self.input(&spec));
                make(self, arguments);
            }
            Call::TierGovern => {
                let [files, others, kernel, read_ahead] = [(); 4].map(|()| self.tier());
                let flags = PolicyFlags::from_bits_retain(self.below(4) as u32);
                let policy = Policy { name: [0xff; 16], flags, files, others, kernel, read_ahead };
                let arguments = words!(; self.input(&policy));
                make(self, arguments);
            }
            Call::ContextLimit => {
                let limits = Resources {
                    frames: 100 + self.random.below(4000),
                    objects: self.below(300),
                    threads: self.below(24),
                };
                let arguments = words!(self.id_of(Kind::Context); self.input(&limits));
                make(self, arguments);
            }
            _ => {
                let arguments = self.plain_arguments(call, id);
                make(self, arguments);
            }
        }
    }

    fn now(&self) -> u64 {
        let mut info = libtwz::abi::SystemInfo::default();
        let arguments = [(&raw mut info).expose_provenance() as u64, size_of_val(&info) as u64];
        // SAFETY: the call writes `info`. If it fails, the time is zero.
        let _ = unsafe { libtwz::sys::call(Call::SystemInfo, arguments) };
        info.clock.since_boot(libtwz::sys::ticks())
    }

    fn plain_arguments(&mut self, call: Call, id: ObjectId) -> [u64; 6] {
        let (view, context) = (self.id_or_none(Kind::View), self.id_of(Kind::Context));
        match call {
            Call::ObjectDelete => words!(id; self.flags(ObjectFlags::HIDDEN).bits().into()),
            Call::ObjectTie | Call::ObjectUntie => words!(self.id_of(Kind::Data), id),
            Call::ObjectStat => words!(id; self.output(), self.below(300)),
            Call::ObjectList => words!(id; self.output(), self.below(9)),
            Call::ObjectSync | Call::ObjectSeek => words!(id; self.offset(), self.length()),
            Call::ObjectAdvise => words!(id; self.offset(), self.length(), self.below(4)),
            Call::DeviceList => words!(; self.below(4), self.output(), self.below(4)),
            Call::DeviceAttach | Call::DeviceDetach => words!(self.device(), self.id_or_none(Kind::Context)),
            // With a queue, root would take the disk away from the machine's pager.
            Call::PagerAppoint => words!(if self.is_root() { MISSING } else { id }, view),
            Call::PagerServe => words!(; self.below(3)),
            Call::ObjectTied | Call::ObjectGrants => words!(id, view; self.output(), self.below(9)),
            Call::ViewHold | Call::ViewRelease | Call::ViewTake => {
                words!(view, id; self.hold().bits().into())
            }
            Call::ViewInvalidate => words!(view; self.below(80), self.below(80)),
            Call::ViewWatch => words!(view; self.place(), 1),
            Call::Become => {
                words!(view; if self.one_in(8) { self.code() } else { 0 }, self.place(), self.place())
            }
            Call::ThreadUpcall | Call::ThreadKill => words!(self.id_of(Kind::Thread); 1),
            Call::ThreadPin => words!(self.id_or_none(Kind::Thread); self.below(5)),
            Call::ContextGrant | Call::ContextRevoke | Call::ContextRights => {
                words!(context, id; self.rights().bits().into())
            }
            Call::ContextAssign => words!(context, view),
            Call::ContextInclude => words!(context, self.id_of(Kind::Context); self.below(4)),
            Call::ContextIncluded => words!(context, view; self.output(), self.below(9)),
            Call::ContextStat => words!(context; self.output(), self.below(100)),
            Call::GateCall => words!(self.id_of(Kind::Gate), self.id_of(Kind::Gate)),
            Call::SystemInfo => words!(; self.output(), self.below(400), self.below(2)),
            Call::ObjectLocate => words!(id; self.output(), self.below(900)),
            Call::ObjectSample => {
                let size = self.pick(&[0, 0, 1, 9]);
                words!(id; self.below(2), self.output(), self.mostly(size), self.output())
            }
            Call::ObjectConvert => {
                words!(self.id_of(Kind::Data); self.below(1 + self.board.uses_store.load(Relaxed)))
            }
            Call::TierPolicy => words!(; self.output(), self.below(40)),
            Call::SystemIdle | Call::SystemNodes | Call::TierChanges => {
                words!(; self.output(), self.below(9))
            }
            Call::SystemIo => {
                let channel =
                    if self.is_root() { self.mostly(Channel::Random as u64) } else { self.below(5) };
                words!(; channel, self.below(4), self.output(), self.below(2000))
            }
            _ => words!(context),
        }
    }
}
