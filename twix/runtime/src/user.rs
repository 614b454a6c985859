//! Reading and writing memory at addresses that the program gave.
//!
//! Every such access goes through one piece of code. When it faults, the upcall handler resumes it at a label that
//! returns the error. Nothing here is a protection boundary: a program that passes the address of twix's own state
//! damages only itself, as it could with a plain store.

use core::arch::global_asm;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use licorice_abi::{PAGE_SIZE, Registers};
use twix_shared::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

// `rep movsb` costs a round of the emulator's main loop for each byte, so this moves words. Futexes rely
// on four bytes moving at once.
global_asm!(
    ".global twix_exchange, twix_copy, twix_copy_end",
    "twix_exchange:",
    "    mov eax, esi",
    "    lock cmpxchg [rdi], edx",
    "    setne al",
    "    movzx eax, al",
    "    neg eax",
    "    ret",
    "twix_copy:",
    "    cmp rdx, 32",
    "    jb 3f",
    "2:  mov rax, [rsi]",
    "    mov rcx, [rsi + 8]",
    "    mov r8, [rsi + 16]",
    "    mov r9, [rsi + 24]",
    "    mov [rdi], rax",
    "    mov [rdi + 8], rcx",
    "    mov [rdi + 16], r8",
    "    mov [rdi + 24], r9",
    "    add rsi, 32",
    "    add rdi, 32",
    "    sub rdx, 32",
    "    cmp rdx, 32",
    "    jae 2b",
    "3:  cmp rdx, 8",
    "    jb 4f",
    "    mov rax, [rsi]",
    "    mov [rdi], rax",
    "    add rsi, 8",
    "    add rdi, 8",
    "    sub rdx, 8",
    "    jmp 3b",
    "4:  cmp rdx, 4",
    "    jb 6f",
    "    mov eax, [rsi]",
    "    mov [rdi], eax",
    "    add rsi, 4",
    "    add rdi, 4",
    "    sub rdx, 4",
    "6:  test rdx, rdx",
    "    jz 5f",
    "    mov al, [rsi]",
    "    mov [rdi], al",
    "    inc rsi",
    "    inc rdi",
    "    dec rdx",
    "    jmp 6b",
    "5:  xor eax, eax",
    "twix_copy_end:",
    "    ret",
);

unsafe extern "C" {
    fn twix_copy(target: *mut u8, source: *const u8, length: usize) -> i32;
    fn twix_copy_end();
    /// Returns -1 if the word was not `old`.
    fn twix_exchange(word: u64, old: u32, new: u32) -> i32;
}

/// Whether `registers` are those of a copy in progress.
pub fn is_copying(registers: &Registers) -> bool {
    (twix_exchange as *const () as u64..twix_copy_end as *const () as u64).contains(&registers.rip)
}

/// Makes a copy that faulted return `error`.
pub fn fail_copy(registers: &mut Registers, error: Errno) {
    (registers.rip, registers.rax) = (twix_copy_end as *const () as u64, error.0 as u64);
}

/// Copies bytes upwards. A fault on either side gives `EFAULT`, `ENOSPC` if memory ran out, or `EIO` if the disk failed.
///
/// # Safety
///
/// No reference may rely on the target's bytes.
#[inline]
pub unsafe fn copy(target: *mut u8, source: *const u8, length: usize) -> Result<()> {
    // SAFETY: the routine survives any address, and the caller answers for what it overwrites.
    match unsafe { twix_copy(target, source, length) } {
        0 => Ok(()),
        error => Err(Errno(error)),
    }
}

#[inline]
pub fn read_bytes(address: u64, buffer: &mut [u8]) -> Result<()> {
    // SAFETY: the target is borrowed exclusively.
    unsafe { copy(buffer.as_mut_ptr(), with_exposed_provenance(address as usize), buffer.len()) }
}

#[inline]
pub fn write_bytes(address: u64, bytes: &[u8]) -> Result<()> {
    // SAFETY: the target is the program's memory, which twix holds no reference into.
    unsafe { copy(with_exposed_provenance_mut(address as usize), bytes.as_ptr(), bytes.len()) }
}

#[inline]
pub fn read<T: FromBytes>(address: u64) -> Result<T> {
    let mut value = T::new_zeroed();
    // SAFETY: the target is a local that is valid for any bytes.
    unsafe { copy((&raw mut value).cast(), with_exposed_provenance(address as usize), size_of::<T>()) }?;
    Ok(value)
}

#[inline]
pub fn write<T: IntoBytes + Immutable>(address: u64, value: &T) -> Result<()> {
    write_bytes(address, value.as_bytes())
}

/// Changes an aligned word in one step, unless `change` gives nothing. Returns what it was.
pub fn update(word: u64, mut change: impl FnMut(u32) -> Option<u32>) -> Result<u32> {
    loop {
        let old = read(word)?;
        // SAFETY: the routine survives any address, and the word is the program's memory.
        match change(old).map_or(0, |new| unsafe { twix_exchange(word, old, new) }) {
            -1 => {}
            0 => return Ok(old),
            error => return Err(Errno(error)),
        }
    }
}

/// Reads an argument that may be a null pointer.
#[inline]
pub fn read_optional<T: FromBytes>(address: u64) -> Result<Option<T>> {
    (address != 0).then(|| read(address)).transpose()
}

/// Writes a result that the caller may have declined with a null pointer.
#[inline]
pub fn write_optional<T: IntoBytes + Immutable>(address: u64, value: &T) -> Result<()> {
    if address == 0 { Ok(()) } else { write(address, value) }
}

/// Reads a string into `buffer`, and returns it without its NUL. Fails with `ENAMETOOLONG` if the two do not fit.
pub fn read_string(address: u64, buffer: &mut [u8]) -> Result<&[u8]> {
    const STEP: usize = 64;
    let mut done = 0;
    while done < buffer.len() {
        // The page after the string's last may be unmapped.
        let next = address.wrapping_add(done as u64);
        let length = STEP.min(buffer.len() - done).min((PAGE_SIZE - next % PAGE_SIZE) as usize);
        let piece = &mut buffer[done..done + length];
        read_bytes(next, piece)?;
        if let Some(end) = first_zero(piece) {
            return Ok(&buffer[..done + end]);
        }
        done += length;
    }
    Err(Errno::NAMETOOLONG)
}

#[inline]
fn first_zero(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let has_zero = |word: u64| word.wrapping_sub(ONES) & !word & ONES << 7 != 0;
    let start =
        8 * bytes.as_chunks().0.iter().take_while(|&&word| !has_zero(u64::from_le_bytes(word))).count();
    bytes[start..].iter().position(|&byte| byte == 0).map(|index| start + index)
}
