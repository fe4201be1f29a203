/* A stand-in for Android's libc.so on the rig. It starts a program as Android's does, and leaves the rest to glibc. */
#include <stdlib.h>

void __libc_init(long *stack, void (*at_exit)(void), int (*main)(int, char **), void *lists) {
  (void)at_exit, (void)lists;
  exit(main(stack[0], (char **)(stack + 1)));
}
