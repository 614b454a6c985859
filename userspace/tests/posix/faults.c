// Signals and the CPU: faults, signal stacks, and the registers of the interrupted code.

#include "test.h"

#include <cpuid.h>
#include <fenv.h>
#include <setjmp.h>
#include <ucontext.h>

static sigjmp_buf escape;
static siginfo_t fault;

static void leave(int signal, siginfo_t *info, void *context) {
    fault = *info;
    siglongjmp(escape, 1);
}

// The statement raises this signal with this code.
#define FAULTS(statement, signal, code)                                                                     \
    do {                                                                                                    \
        handle(signal, leave, SA_ONSTACK);                                                                  \
        if (sigsetjmp(escape, true) == 0) {                                                                 \
            statement;                                                                                      \
            fail(HERE, "%s did not fault", #statement);                                                     \
        }                                                                                                   \
        EQUAL(fault.si_signo, signal);                                                                      \
        EQUAL(fault.si_code, code);                                                                         \
    } while (0)

TEST(a_memory_fault_gives_its_address_and_cause) {
    volatile char *hole = unmapped(), *page = hole + PAGE;
    FAULTS(hole[5] = 1, SIGSEGV, SEGV_MAPERR);
    EQUAL(fault.si_addr, hole + 5);
    page[0] = 0xc3;
    FAULTS(((void (*)(void))page)(), SIGSEGV, SEGV_ACCERR);
    OK(mprotect((void *)page, PAGE, PROT_READ));
    FAULTS(page[7] = 1, SIGSEGV, SEGV_ACCERR);
    EQUAL(fault.si_addr, page + 7);
}

TEST(bad_instructions_raise_their_signals) {
    FAULTS(__asm__ volatile("ud2"), SIGILL, ILL_ILLOPN);
    FAULTS(__asm__ volatile("xor %%ecx, %%ecx; div %%ecx" ::: "eax", "ecx", "edx"), SIGFPE, FPE_INTDIV);
    DIES(CHILD(__asm__ volatile("int3")), SIGTRAP);
    DIES(CHILD(__asm__ volatile("hlt")), SIGSEGV);
}

TEST(null_code_and_kernel_addresses_are_protected) {
    EQUAL(signal_on_read(NULL), SIGSEGV);
    EQUAL(signal_on_write((char *)leave), SIGSEGV);
    EQUAL(signal_on_write("constant"), SIGSEGV);
    EQUAL(signal_on_read((char *)0xffffffff80100000), SIGSEGV);
    EQUAL(signal_on_read((char *)0x8000000000000000), SIGSEGV);
}

TEST(a_fault_that_is_blocked_or_ignored_kills) {
    volatile char *hole = unmapped();
    DIES(CHILD(catch(SIGSEGV, 0); sigprocmask(SIG_BLOCK, only(SIGSEGV), NULL); *hole = 1), SIGSEGV);
    DIES(CHILD(signal(SIGSEGV, SIG_IGN); *hole = 1), SIGSEGV);
}

static void repair(int signal, siginfo_t *info, void *context) {
    OK(mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, READ_WRITE));
    caught[signal]++;
}

static void skip_instruction(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] += 2;
    registers[REG_RAX] += 1;
}

TEST(a_handler_can_repair_a_fault_or_change_the_registers) {
    volatile char *page = (char *)OK(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    handle(SIGSEGV, repair, 0);
    page[9] = 42;
    CHECK(page[9] == 42 && caught[SIGSEGV] == 1);
    handle(SIGILL, skip_instruction, 0);
    long value = 41;
    __asm__ volatile("ud2" : "+a"(value));
    EQUAL(value, 42);
}

static char signal_stack[64 * 1024];

static void check_stack(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    OK(sigaltstack(NULL, &stack));
    bool inside = (uintptr_t)&stack - (uintptr_t)signal_stack < sizeof signal_stack;
    EQUAL(stack.ss_flags, inside ? SS_ONSTACK : 0);
    EQUAL((uintptr_t)__builtin_frame_address(0) % 16, 0);
    caught[signal] = inside ? 1 : -1;
}

TEST(only_handlers_that_ask_run_on_the_signal_stack) {
    OK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL));
    handle(SIGUSR1, check_stack, SA_ONSTACK);
    handle(SIGUSR2, check_stack, 0);
    OK(raise(SIGUSR1));
    OK(raise(SIGUSR2));
    CHECK(caught[SIGUSR1] == 1 && caught[SIGUSR2] == -1);
}

// Uses a page of stack for each level, and returns the number of levels.
static long descend(long levels) {
    volatile char frame[PAGE];
    frame[0] = 1;
    return levels == 0 ? 0 : descend(levels - 1) + frame[0];
}

TEST(the_main_stack_holds_megabytes) {
    EQUAL(descend(1000), 1000);
}

static void *overflow_and_recover(void *unused) {
    OK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL));
    FAULTS(descend(LONG_MAX), SIGSEGV, SEGV_ACCERR);
    OK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
    DIES(CHILD(_exit(descend(LONG_MAX))), SIGSEGV);
    return unused;
}

TEST(a_stack_overflow_is_caught_only_on_a_signal_stack) {
    // A thread's stack is small whatever the host's limits are.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, 4 * PAGE);
    pthread_t thread;
    EQUAL(pthread_create(&thread, &attributes, overflow_and_recover, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
}

static bool has_avx;

static void spoil_registers(int signal, siginfo_t *info, void *context) {
    EQUAL(fegetround(), FE_TONEAREST);
    fesetround(FE_DOWNWARD);
    __asm__ volatile("xorps %%xmm7, %%xmm7; xor %%r11d, %%r11d" ::: "xmm7", "r11");
    if (has_avx)
        __asm__ volatile("vzeroupper");
    caught[signal]++;
}

// Spins until twenty signals have come, with `pattern` in registers and at the far end of the red zone.
static void hold_registers(unsigned char pattern) {
    unsigned char before[32], after[32];
    long general, red_zone;
    memset(before, pattern, sizeof before);
    memset(after, pattern, sizeof after);
    fesetround(FE_UPWARD);
    __asm__ volatile("    movups (%[before]), %%xmm7\n"
                     "    test %[avx], %[avx]; jz 1f; vmovups (%[before]), %%ymm7\n"
                     "1:  mov (%[before]), %%r11; mov %%r11, -128(%%rsp)\n"
                     "2:  cmpl $20, (%[count]); jl 2b\n"
                     "    mov %%r11, %[general]; mov -128(%%rsp), %[red_zone]; movups %%xmm7, (%[after])\n"
                     "    test %[avx], %[avx]; jz 3f; vmovups %%ymm7, (%[after])\n"
                     "3:"
                     : [general] "=&r"(general), [red_zone] "=&r"(red_zone)
                     : [before] "r"(before), [after] "r"(after), [count] "r"(&caught[SIGUSR1]),
                       [avx] "r"(has_avx)
                     : "xmm7", "r11", "memory");
    CHECK(all_are(after, sizeof after, pattern));
    CHECK(all_are(&general, sizeof general, pattern) && all_are(&red_zone, sizeof red_zone, pattern));
    EQUAL(fegetround(), FE_UPWARD);
}

TEST(registers_survive_handlers_and_preemption_in_a_busy_loop) {
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    has_avx = (ecx & bit_AVX) && (ecx & bit_OSXSAVE);
    handle(SIGUSR1, spoil_registers, 0);
    pid_t spinners[5];
    for (int i = 0; i < COUNT(spinners); i++)
        spinners[i] = CHILD(pid_t sender = pester(SIGUSR1); hold_registers(1 + i); dismiss(sender));
    for (int i = 0; i < COUNT(spinners); i++)
        EXITS(spinners[i], 0);
}

TEST(fork_copies_the_floating_point_state) {
    fesetround(FE_TOWARDZERO);
    EXITS(CHILD(EQUAL(fegetround(), FE_TOWARDZERO)), 0);
}

// In QEMU 7.2, `fxrstor` on one CPU can turn off another's nested paging as it enters its guest.
TEST(new_pages_work_while_another_process_reloads_its_floating_point_state) {
    static _Alignas(16) char state[512];
    for (int round = 0; round < 20; round++) {
        pid_t reloader = CHILD(__asm__ volatile("fxsave %0; 1: fxrstor %0; jmp 1b" : "+m"(state)));
        for (int count = 1; count <= 500; count++) {
            volatile int *page = map(PAGE, MAP_PRIVATE);
            *page = count;
            EQUAL(*page, count);
            OK(munmap((void *)page, PAGE));
        }
        dismiss(reloader);
    }
}
