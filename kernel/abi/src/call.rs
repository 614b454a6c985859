//! Call numbers and errors.
//!
//! A call puts `CALL_BASE + number` in `rax` and its arguments in `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`; an ID
//! takes two of them, low half first. `rax` returns a value, or a negated [`Error`]. A new ID comes back in `rdi`
//! and `rsi`. `rcx` and `r11` are lost.

use core::fmt;

/// The first native call number. The kernel reflects any `syscall` outside the native range to the thread.
pub const CALL_BASE: u64 = 0x4c00_0000;
/// How many numbers the native range has.
pub const CALL_RANGE: u64 = 0x1000;

numbered! {
    /// The kernel's calls.
    Call {
        ObjectCreate = 1,
        ObjectDelete = 2,
        ObjectCopy = 3,
        ObjectTie = 4,
        ObjectUntie = 5,
        ObjectRange = 6,
        ObjectStat = 7,
        ObjectUpdate = 8,
        ObjectList = 9,
        ObjectSync = 10,
        ObjectTied = 11,
        ObjectSeek = 12,
        ObjectCreateAs = 13,
        ObjectAssign = 14,
        ObjectGrants = 15,
        ViewHold = 16,
        ViewRelease = 17,
        ViewInvalidate = 18,
        ViewSnapshot = 19,
        ViewWatch = 20,
        Become = 21,
        ViewTake = 22,
        ThreadSpawn = 32,
        ThreadExit = 33,
        ThreadControl = 34,
        ThreadUpcall = 35,
        ThreadKill = 36,
        ThreadSync = 37,
        ThreadPin = 38,
        ContextGrant = 48,
        ContextAttach = 49,
        ContextSwitch = 50,
        ContextDetach = 51,
        ContextAssign = 52,
        ContextRevoke = 53,
        ContextInclude = 54,
        ContextIncluded = 55,
        ContextRights = 56,
        ContextStat = 57,
        ContextLimit = 58,
        ContextKill = 59,
        GateCreate = 60,
        GateCall = 61,
        GateReturn = 62,
        SystemInfo = 64,
        SystemIo = 65,
        PowerOff = 66,
        SystemCollect = 67,
        SystemIdle = 68,
        ObjectAdvise = 72,
        StoreBarrier = 73,
        PagerAppoint = 74,
        PagerMount = 75,
        PagerServe = 76,
        DeviceList = 80,
        DeviceAttach = 81,
        DeviceDetach = 82,
        DevicePin = 83,
        DeviceUnpin = 84,

        SystemNodes = 88,
        ObjectPlace = 89,
        ObjectLocate = 90,
        ObjectSample = 91,
        ObjectConvert = 92,
        TierGovern = 93,
        TierPolicy = 94,
        TierChanges = 95,
    }
}

numbered! {
    /// Why a call failed.
    Error {
        NoSuchCall = 1,
        InvalidArgument = 2,
        BadAddress = 3,
        NoSuchObject = 4,
        WrongKind = 5,
        Denied = 6,
        OutOfMemory = 7,
        LimitReached = 8,
        NotFound = 9,
        ChainedAlias = 10,
        TimedOut = 11,
        Interrupted = 12,
        NoSpace = 13,
        NoStore = 14,
        Exists = 15,
        Io = 16,
        Aborted = 17,
        Pinned = 18,
        Tied = 19,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoSuchCall => "no such kernel call",
            Self::InvalidArgument => "invalid argument",
            Self::BadAddress => "bad address",
            Self::NoSuchObject => "no such object",
            Self::WrongKind => "the object is of another kind",
            Self::Denied => "permission denied",
            Self::OutOfMemory => "out of memory",
            Self::LimitReached => "limit reached",
            Self::NotFound => "no such tie, hold or device",
            Self::ChainedAlias => "an object cannot both have aliases and be the target of one",
            Self::TimedOut => "timed out",
            Self::Interrupted => "interrupted by an upcall",
            Self::NoSpace => "the store is full",
            Self::NoStore => "there is no store for persistent objects",
            Self::Exists => "an object has that ID already",
            Self::Io => "the store cannot be read or written",
            Self::Aborted => "the code behind the gate ended without returning",
            Self::Pinned => "the object or its pages are pinned",
            Self::Tied => "the object has a tie in the store",
        })
    }
}

impl core::error::Error for Error {}
