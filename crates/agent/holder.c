// Process 1 of a task's shared namespaces. It has no C library, so that its image is this file
// alone. Ignoring SIGCHLD makes the kernel reap the orphans that it inherits.

#if defined(__x86_64__)
enum { RT_SIGACTION = 13, PPOLL = 271 };

static void call(long number, long a, long b, long c, long d) {
  register long r10 __asm__("r10") = d;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
}
#elif defined(__aarch64__)
enum { RT_SIGACTION = 134, PPOLL = 73 };

static void call(long number, long a, long b, long c, long d) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
}
#else
#error "Homeport's agent runs on x86-64 and 64-bit Arm"
#endif

enum { SIGCHLD = 17, SIG_IGN = 1, SIGNAL_SET_BYTES = 8 };

void _start(void) {
  static const long ignore[4] = {SIG_IGN};
  call(RT_SIGACTION, SIGCHLD, (long)ignore, 0, SIGNAL_SET_BYTES);
  for (;;) call(PPOLL, 0, 0, 0, 0);
}
