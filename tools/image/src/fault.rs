//! The signal handlers that map objects' pages, and that trace a simulated program's stores one at a time.
//!
//! They take the machine's lock and allocate. That is safe because they run only when the thread itself touches an
//! object, which neither the allocator nor a holder of that lock ever does.

use std::ffi::c_void;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use libc::{REG_EFL, REG_ERR, REG_RAX, REG_RCX, REG_RDI, REG_RIP, REG_RSI, SIGBUS, SIGSEGV, SIGTRAP};
use licorice_abi::PAGE_SIZE;

use crate::machine::{self, Fault};
use crate::slots;

/// In a page fault's error code.
const IS_WRITE: i64 = 1 << 1;
const IS_FETCH: i64 = 1 << 4;
/// In `rflags`.
const SINGLE_STEP: i64 = 1 << 8;
const BACKWARDS: i64 = 1 << 10;

const SIGNALS: [i32; 3] = [SIGSEGV, SIGTRAP, SIGBUS];
static FORMER: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

type Registers = [i64; 23];

/// The handlers run on the thread's own stack, as the store needs more than a signal stack has.
pub fn install() {
    FORMER.get_or_init(|| {
        // SAFETY: zeros are a valid action, and the handler has the type that `SA_SIGINFO` asks for.
        SIGNALS.map(|signal| unsafe {
            let [mut action, mut former] = MaybeUninit::<[libc::sigaction; 2]>::zeroed().assume_init();
            action.sa_sigaction = (handle as *const ()).expose_provenance();
            action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER;
            libc::sigaction(signal, &action, &mut former);
            former
        })
    });
}

extern "C" fn handle(signal: i32, info: &libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passes the interrupted thread's state, and these three signals all have an address.
    let (registers, address, errno) = unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        (registers, info.si_addr().addr() as u64, *libc::__errno_location())
    };
    match signal {
        SIGSEGV if slots::contain(address) && registers[REG_ERR as usize] & IS_FETCH == 0 => {
            resolve(address, registers);
        }
        SIGTRAP if registers[REG_EFL as usize] & SINGLE_STEP != 0 => end_step(registers),
        SIGBUS if info.si_code == libc::BUS_ADRERR => stop(
            "the image cannot be read or written: the host's disk is full, or the file has been shortened",
        ),
        _ => pass_on(signal),
    }
    // SAFETY: the location is this thread's.
    unsafe { *libc::__errno_location() = errno };
}

fn pass_on(signal: i32) {
    for (_, former) in SIGNALS.iter().zip(FORMER.get().into_iter().flatten()).filter(|pair| *pair.0 == signal)
    {
        // SAFETY: the action is one that the process had. A fault happens again by itself, and a trap does not.
        unsafe {
            libc::sigaction(signal, former, std::ptr::null_mut());
            if signal == SIGTRAP {
                libc::raise(signal);
            }
        }
    }
}

/// The image is as a kill would leave it, which loses nothing.
fn stop(reason: impl Display) -> ! {
    let text = format!("error: {reason}\n");
    // SAFETY: it reads the text and ends the process. The interrupted code may hold the lock of `eprintln`.
    unsafe {
        libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
        libc::_exit(1)
    }
}

fn resolve(address: u64, registers: &mut Registers) {
    let is_write = registers[REG_ERR as usize] & IS_WRITE != 0;
    let outcome =
        machine::with(|machine| machine.resolve(address, is_write)).unwrap_or(Err(Fault::EmptySlot));
    match outcome {
        Ok(false) => {}
        Ok(true) if repeat_within_page(address, registers) => end_step(registers),
        Ok(true) => registers[REG_EFL as usize] |= SINGLE_STEP,
        Err(fault) => {
            stop(format_args!("cannot {} {address:#x}: {fault}", if is_write { "write" } else { "read" }))
        }
    }
}

fn end_step(registers: &mut Registers) {
    registers[REG_EFL as usize] &= !SINGLE_STEP;
    if let Some(Err(error)) = machine::with(machine::Machine::end_step) {
        stop(format_args!("cannot trace a store: {error}"));
    }
}

/// If the faulting instruction is `rep movsb` or `rep stosb`, which would trap after every byte, does what it has to
/// do in the page that has just been made writable. Says whether it did.
fn repeat_within_page(address: u64, registers: &mut Registers) -> bool {
    const REPEAT: u8 = 0xf3;
    const MOVE: u8 = 0xa4;
    const STORE: u8 = 0xaa;
    let [code, from, to] = [REG_RIP, REG_RSI, REG_RDI]
        .map(|register| std::ptr::with_exposed_provenance_mut::<u8>(registers[register as usize] as usize));
    // SAFETY: the instruction has been fetched, and one that starts with a prefix has a second byte.
    let operation = unsafe { if code.read() == REPEAT { code.add(1).read() } else { 0 } };
    if ![MOVE, STORE].contains(&operation)
        || registers[REG_EFL as usize] & BACKWARDS != 0
        || to.addr() as u64 != address
    {
        return false;
    }
    let count = (registers[REG_RCX as usize] as u64).min(PAGE_SIZE - address % PAGE_SIZE);
    for index in 0..count as usize {
        // SAFETY: these are the accesses that the interrupted instruction was about to make.
        unsafe {
            let byte = if operation == MOVE {
                from.add(index).read_volatile()
            } else {
                registers[REG_RAX as usize] as u8
            };
            to.add(index).write_volatile(byte);
        }
    }
    registers[REG_RCX as usize] -= count as i64;
    registers[REG_RDI as usize] += count as i64;
    registers[REG_RSI as usize] += if operation == MOVE { count as i64 } else { 0 };
    true
}
