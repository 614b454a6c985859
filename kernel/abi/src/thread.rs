//! Threads: spawning, state objects, upcalls and `ThreadSync`.

use crate::{Hold, ObjectId, Protection};

/// Where a thread's state object keeps its [`ThreadState`].
pub const THREAD_STATE_OFFSET: u64 = 0x1000;
/// The status of a thread that `ThreadKill` ended.
pub const STATUS_KILLED: u64 = u64::MAX;
/// The status of a thread that could not take a fault as an upcall.
pub const STATUS_FAULTED: u64 = u64::MAX - 1;
/// The most operations in one `ThreadSync`.
pub const MAX_SYNC_OPERATIONS: u64 = 4096;
/// The deadline that never comes.
pub const FOREVER: u64 = u64::MAX;

records! {
    /// What the kernel writes to a thread's state object when the thread has ended.
    pub struct ThreadState {
        pub status: u64,
        /// Becomes 1, and is woken, after `status` is written.
        pub exited: u64,
    }

    /// Where a thread takes upcalls. An `entry` of zero takes none: a fault then ends the thread.
    pub struct UpcallSpec {
        /// Entered with `rdi` and `rsp` pointing at an [`UpcallFrame`].
        pub entry: u64,
        /// The frame goes at the top of this stack, or below `rsp` if the thread is on it already.
        pub stack_bottom: u64,
        pub stack_top: u64,
        /// Upcalls from other threads wait while the thread runs code in this range. Faults do not.
        pub quiet_start: u64,
        pub quiet_end: u64,
        /// Where a `syscall` outside the native range continues, with the return address in `rcx` and the other
        /// registers untouched. If zero, such a call fails.
        pub foreign_call_entry: u64,
    }

    /// The argument of `ThreadSpawn`.
    pub struct SpawnSpec {
        pub view: ObjectId,
        pub context: ObjectId,
        /// Entered with `argument` in `rdi`, and the thread's token in `rsi` and its ID in `rdx` and `rcx`.
        pub entry: u64,
        pub stack: u64,
        pub argument: u64,
        pub fs_base: u64,
        pub gs_base: u64,
        pub upcall: UpcallSpec,
        /// A hold on the state object for the caller's view, without which the object ends with the thread.
        pub hold: Hold,
        pub reserved: u32,
    }

    /// What a thread can learn about itself.
    pub struct ThreadInfo {
        pub id: ObjectId,
        pub view: ObjectId,
        pub context: ObjectId,
        /// A number between 1 and 2^62 that no other thread ever has.
        pub token: u64,
        /// How often the thread has entered the kernel by `syscall`, this call included.
        pub calls: u64,
        /// How often it has entered by a fault, at either level of translation.
        pub faults: u64,
        /// How long it has run, in nanoseconds.
        pub run_time: u64,
        /// The parent of `view`, or that itself if it has none.
        pub home: ObjectId,
    }

    /// The general registers, in the order in which they are popped.
    pub struct Registers {
        pub r15: u64,
        pub r14: u64,
        pub r13: u64,
        pub r12: u64,
        pub r11: u64,
        pub r10: u64,
        pub r9: u64,
        pub r8: u64,
        pub rbp: u64,
        pub rdi: u64,
        pub rsi: u64,
        pub rdx: u64,
        pub rcx: u64,
        pub rbx: u64,
        pub rax: u64,
        pub vector: u64,
        pub error_code: u64,
        // From here on this is the frame that `iretq` pops.
        pub rip: u64,
        pub cs: u64,
        pub rflags: u64,
        pub rsp: u64,
        pub ss: u64,
    }

    /// What an upcall's entry finds on its stack. The floating-point registers are left as they were.
    pub struct UpcallFrame {
        pub registers: Registers,
        /// A [`Cause`].
        pub cause: u32,
        /// For a memory fault: what the thread tried.
        pub access: Protection,
        /// For a memory fault: the address. For a message: the bits sent since the last one, ORed together.
        pub detail: u64,
    }

    /// One operation of `ThreadSync`.
    pub struct SyncOperation {
        /// A [`SyncKind`].
        pub kind: u64,
        pub address: u64,
        pub value: u64,
    }
}

numbered! {
    /// Why a thread takes an upcall.
    Cause {
        /// Another thread sent it.
        Message = 1,
        /// A CPU exception other than a memory fault; `Registers::vector` says which.
        Exception = 2,
        EmptySlot = 3,
        NoSuchObject = 4,
        /// The view's entry did not request this access.
        NotRequested = 5,
        /// Neither the context nor a hold has the right.
        Denied = 6,
        /// The object's range is protected against this access.
        RangeProtected = 7,
        OutOfMemory = 8,
        /// The page is a persistent object's, and the store is full.
        NoSpace = 9,
        /// The page is on a disk that cannot be read, or too much waits for one that cannot be written.
        Io = 10,
    }
}

numbered! {
    /// What a [`SyncOperation`] does.
    SyncKind {
        /// Sleeps while the 32-bit word at `address` equals `value`.
        Sleep32 = 0,
        /// Sleeps while the 64-bit word at `address` equals `value`.
        Sleep64 = 1,
        /// Wakes up to `value` threads that sleep on `address`.
        Wake = 2,
        /// Sleeps while the thread whose token is `value` lives.
        SleepWhileAlive = 3,
        /// Must follow a `Wake`. Has up to `value` more of that word's sleepers sleep on `address` instead.
        Move = 4,
    }
}

numbered! {
    /// What `ThreadControl` does to the calling thread.
    Control {
        /// Writes a [`ThreadInfo`] at the argument.
        Info = 0,
        Yield = 1,
        SetFsBase = 2,
        SetGsBase = 3,
        /// Reads an [`UpcallSpec`] at the argument.
        SetUpcall = 4,
        /// Writes the thread's bases and upcall entry at the argument, as a [`crate::GateStack`] with no top.
        GetSetup = 5,
    }
}
