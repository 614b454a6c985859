/* twix is one read-only image in slot 64, laid out in memory as in the file. init copies the file to the start of
   an object and needs to know nothing but its entry. */
ENTRY(twix_first_thread)

PHDRS {
    image PT_LOAD FILEHDR PHDRS FLAGS(5);
}

SECTIONS {
    . = (64 << 30) + SIZEOF_HEADERS;
    .text : {
        twix_code_start = .;
        *(.text .text.*)
        twix_code_end = .;
    } :image
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :image
    .got : { *(.got .got.*) } :image
    .data : { *(.data .data.* .bss .bss.*) } :image
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}

ASSERT(SIZEOF(.data) == 0, "twix's image is shared by every process, so it cannot have writable globals")
