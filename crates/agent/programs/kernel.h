// System calls, for programs that run in any image and so can have no C library.

#if defined(__x86_64__)
enum {
  WRITE = 1, RT_SIGACTION = 13, RT_SIGPROCMASK = 14, CLONE = 56, EXECVE = 59, WAIT4 = 61, KILL = 62,
  RT_SIGTIMEDWAIT = 128, PRCTL = 157, EXIT_GROUP = 231, PPOLL = 271, DUP3 = 292, PIPE2 = 293,
};
#define PASS_STACK_TO(function) "mov %rsp, %rdi; call " function

static long call(long number, long a, long b, long c, long d) {
  register long r10 __asm__("r10") = d;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
  return number;
}
#elif defined(__aarch64__)
enum {
  DUP3 = 24, PIPE2 = 59, WRITE = 64, PPOLL = 73, EXIT_GROUP = 94, KILL = 129, RT_SIGACTION = 134,
  RT_SIGPROCMASK = 135, RT_SIGTIMEDWAIT = 137, PRCTL = 167, CLONE = 220, EXECVE = 221, WAIT4 = 260,
};
#define PASS_STACK_TO(function) "mov x0, sp; bl " function

static long call(long number, long a, long b, long c, long d) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
  return x0;
}
#else
#error "Homeport's agent runs on x86-64 and 64-bit Arm"
#endif

enum { SIGCHLD = 17, SIGNAL_SET_BYTES = 8 };
