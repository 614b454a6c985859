# The entries from PVH and multiboot2 loaders, in 32-bit protected mode, and from other CPUs, in real mode.
# All reach long mode on a table that maps the first 4 GiB at zero and in the direct map, and the kernel's image.

.section .boot.header, "a"
.balign 8
    .long 0xe85250d6, 0, 32, 0x100000000 - (0xe85250d6 + 32)
    .long 6, 8                      # modules start on a page
    .long 0, 8

.section .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18                  # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_entry

.section .boot, "awx"
.code32
.global multiboot2_entry
pvh_entry:
    xor %eax, %eax
multiboot2_entry:
    cli
    cld
    mov %eax, %edi                  # the multiboot2 magic, or zero
    mov %ebx, %esi                  # the loader's information
    mov $0x80000001, %eax
    cpuid
    bt $29, %edx
    jnc no_long_mode

    mov $boot_directories, %ebx
    mov $0x83, %eax                 # present, writable, 2 MiB
1:  mov %eax, (%ebx)
    add $8, %ebx
    add $0x200000, %eax
    jnc 1b

.macro enable_long_mode
    mov $0x20, %eax                 # CR4.PAE
    mov %eax, %cr4
    mov $boot_root, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    rdmsr
    or $0x100, %eax                 # EFER.LME
    wrmsr
    mov $0x80010033, %eax           # CR0: PG, WP, NE, ET, MP, PE
    mov %eax, %cr0
.endm
    lgdt boot_gdt_pointer
    enable_long_mode
    ljmp $8, $first_cpu

no_long_mode:
    mov $no_long_mode_text, %esi
    mov $(no_long_mode_end - no_long_mode_text), %ecx
    mov $0x3f8, %dx
    rep outsb
    mov $0x3d, %al
    out %al, $0xf4
1:  hlt
    jmp 1b
no_long_mode_text:
    .ascii "cannot boot: the CPU lacks long mode\n"
no_long_mode_end:

.code64
first_cpu:
    mov %edi, %edi
    mov %esi, %esi
    movabs $boot_stack_top, %rsp
    movabs ${first_cpu}, %rax
    jmp 1f
other_cpu:
    movabs {next_stack}, %rax
    mov %rax, %rsp
    movabs ${other_cpu}, %rax
1:  xor %ebp, %ebp
    mov %ebp, %ds
    mov %ebp, %es
    mov %ebp, %fs
    mov %ebp, %gs
    mov %ebp, %ss
    call *%rax

.balign 8
boot_gdt:
    .quad 0, 0x00af9b000000ffff
boot_gdt_pointer:
    .word 15
    .long boot_gdt

.balign 4096
boot_root:
    .quad boot_low + 3
    .fill 255, 8, 0
    .quad boot_low + 3
    .fill 254, 8, 0
    .quad boot_high + 3
boot_low:
    .quad boot_directories + 3, boot_directories + 0x1003, boot_directories + 0x2003, boot_directories + 0x3003
    .fill 508, 8, 0
boot_high:
    .fill 510, 8, 0
    .quad boot_directories + 3, 0
boot_directories:
    .fill 2048, 8, 0

# Copied to a page below 1 MiB, where another CPU starts.
.section .rodata.trampoline, "a"
.code16
.global trampoline, trampoline_end
trampoline:
    cli
    lgdtl %cs:(1f - trampoline)
    enable_long_mode
    ljmpl $8, $other_cpu
1:  .word 15
    .long boot_gdt
trampoline_end:
.code64

.section .bss.boot_stack, "aw", @nobits
.balign 16
    .skip 0x10000
boot_stack_top:
.text
