/* The entry point of an Android program, which the NDK would otherwise supply. It hands the kernel's stack to libc. */
typedef void (*Function)(void);

int main(int, char **);
_Noreturn void __libc_init(void *stack, Function at_exit, int (*main)(int, char **), void *lists);

__attribute__((used, visibility("hidden"))) void start_libc(void *stack) {
  /* The lists of constructors and destructors, which are empty. Each starts with -1 and ends with 0. */
  static Function none[] = {(Function)-1, 0};
  /* Newer versions of libc also read three counts after the lists. */
  static void *lists[6] = {none, none, none};
  __libc_init(stack, 0, main, lists);
}

#if defined(__aarch64__)
#define START "mov x29, #0; mov x30, #0; mov x0, sp; b start_libc"
#elif defined(__arm__)
#define START "mov fp, #0; mov lr, #0; mov r0, sp; b start_libc"
#elif defined(__x86_64__)
#define START "xorl %ebp, %ebp; movq %rsp, %rdi; andq $-16, %rsp; call start_libc"
#else
#define START "xorl %ebp, %ebp; movl %esp, %eax; andl $-16, %esp; subl $12, %esp; pushl %eax; call start_libc"
#endif
__asm__(".text; .globl _start; .type _start, %function; .p2align 2; _start: " START);
