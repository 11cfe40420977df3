// Process 1 of a task's shared namespaces. Ignoring SIGCHLD makes the kernel reap the orphans that
// it inherits.

#include "kernel.h"

enum { SIG_IGN = 1 };

void _start(void) {
  static const long ignore[4] = {SIG_IGN};
  call(RT_SIGACTION, SIGCHLD, (long)ignore, 0, SIGNAL_SET_BYTES);
  for (;;) call(PPOLL, 0, 0, 0, 0);
}
