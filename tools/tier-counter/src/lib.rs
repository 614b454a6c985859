//! A QEMU plugin that sends every load and store of a guest with one CPU through a simulated cache, and counts the misses in
//! each tier. The guest cannot read the counts. `docs/tiers.md` has the method.
//!
//! Its arguments are `fast=BYTES`, `cache=BYTES` and `out=FILE`, in that order. Each time that the guest executes [`MARK`],
//! the file gets a line: the instructions, the misses in fast memory and those in slow memory, since the start.

mod cache;

use std::cell::UnsafeCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::cache::Cache;

/// A long `nop`.
const MARK: &[u8] = b"\x0f\x1f\x84\x00LICO";
const USES_NO_REGISTERS: c_int = 0;
const LOADS_AND_STORES: c_int = 3;
const ADD: c_int = 0;

type Handle = *mut c_void;

// QEMU's interface, in the first version. QEMU 9 has dropped that.
unsafe extern "C" {
    fn qemu_plugin_n_max_vcpus() -> c_int;
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: extern "C" fn(u64, Handle));
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_data(instruction: Handle) -> *const u8;
    fn qemu_plugin_insn_size(instruction: Handle) -> usize;
    fn qemu_plugin_register_vcpu_tb_exec_inline(block: Handle, operation: c_int, word: *mut u64, amount: u64);
    fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: extern "C" fn(c_uint, Handle),
        flags: c_int,
        data: Handle,
    );
    fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: extern "C" fn(c_uint, u32, u64, Handle),
        flags: c_int,
        kinds: c_int,
        data: Handle,
    );
    fn qemu_plugin_get_hwaddr(access: u32, address: u64) -> Handle;
    fn qemu_plugin_hwaddr_is_io(place: Handle) -> bool;
    fn qemu_plugin_hwaddr_phys_addr(place: Handle) -> u64;
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 1;

struct Counter {
    /// The fast tier comes first, both in the guest and among QEMU's blocks of memory.
    fast: u64,
    out: File,
    cache: UnsafeCell<Cache>,
    instructions: UnsafeCell<u64>,
    misses: UnsafeCell<[u64; 2]>,
}

// SAFETY: only the thread of the one CPU uses the cells.
unsafe impl Sync for Counter {}

static COUNTER: OnceLock<Counter> = OnceLock::new();

fn counter() -> &'static Counter {
    COUNTER.get().expect("the callbacks are registered later")
}

fn parse(arguments: &[&CStr]) -> Option<Counter> {
    let value = |index: usize, name: &str| arguments.get(index)?.to_bytes().strip_prefix(name.as_bytes());
    let number = |index: usize, name: &str| str::from_utf8(value(index, name)?).ok()?.parse::<u64>().ok();
    Some(Counter {
        fast: number(0, "fast=")?,
        cache: Cache::new(number(1, "cache=")?)?.into(),
        out: File::create(OsStr::from_bytes(value(2, "out=")?)).ok()?,
        instructions: UnsafeCell::default(),
        misses: UnsafeCell::default(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn qemu_plugin_install(
    id: u64,
    _: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU gives so many strings, and its functions may be called from here.
    unsafe {
        let arguments: Vec<&CStr> =
            (0..count as usize).map(|index| CStr::from_ptr(*arguments.add(index))).collect();
        if parse(&arguments).is_none_or(|counter| COUNTER.set(counter).is_err()) {
            eprintln!(
                "tier-counter: it needs fast=BYTES,cache=BYTES,out=FILE, with a power of two for the cache"
            );
            return 1;
        }
        qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
    }
    0
}

extern "C" fn translate(_: u64, block: Handle) {
    // SAFETY: the block and its instructions last until this returns, and the counter for ever.
    unsafe {
        assert_eq!(qemu_plugin_n_max_vcpus(), 1, "the guest must have one CPU");
        let count = qemu_plugin_tb_n_insns(block);
        qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, counter().instructions.get(), count as u64);
        for instruction in (0..count).map(|index| qemu_plugin_tb_get_insn(block, index)) {
            if slice::from_raw_parts(qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction))
                == MARK
            {
                qemu_plugin_register_vcpu_insn_exec_cb(instruction, mark, USES_NO_REGISTERS, ptr::null_mut());
            }
            qemu_plugin_register_vcpu_mem_cb(
                instruction,
                access,
                USES_NO_REGISTERS,
                LOADS_AND_STORES,
                ptr::null_mut(),
            );
        }
    }
}

extern "C" fn access(_: c_uint, kind: u32, address: u64, _: Handle) {
    // SAFETY: the place lasts until this returns, and this is the CPU's thread.
    unsafe {
        let (place, counter) = (qemu_plugin_get_hwaddr(kind, address), counter());
        if place.is_null() || qemu_plugin_hwaddr_is_io(place) {
            return;
        }
        let physical = qemu_plugin_hwaddr_phys_addr(place);
        if (*counter.cache.get()).misses(physical) {
            (*counter.misses.get())[usize::from(physical >= counter.fast)] += 1;
        }
    }
}

extern "C" fn mark(_: c_uint, _: Handle) {
    // SAFETY: this is the CPU's thread.
    let (instructions, [fast, slow]) = unsafe { (*counter().instructions.get(), *counter().misses.get()) };
    writeln!(&counter().out, "{instructions} {fast} {slow}").expect("cannot write the counts");
}
