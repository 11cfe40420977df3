// `init FLAGS PROGRAM...` runs a container's program under containerd. With `i` its input never
// ends. With `r` this stays as its parent, passes signals on, and reaps orphans.

#include "kernel.h"

enum { SIG_SETMASK = 2, WNOHANG = 1, PR_SET_CHILD_SUBREAPER = 36, ENOENT = 2, PATH_MAX = 4096 };

static int has(const char *text, char wanted) {
  while (*text && *text != wanted) text++;
  return *text != 0;
}

static const char *search_path(char **variables) {
  for (; *variables; variables++) {
    int same = 0;
    while (same < 5 && (*variables)[same] == "PATH="[same]) same++;
    if (same == 5) return *variables + 5;
  }
  return "";
}

static void complain(const char *text) {
  long length = 0;
  while (text[length]) length++;
  call(WRITE, 2, (long)text, length, 0);
}

static void become(char **words, char **variables) {
  static char path[PATH_MAX];
  long error = -ENOENT;
  if (has(*words, '/')) error = call(EXECVE, (long)*words, (long)words, (long)variables, 0);
  else for (const char *rest = search_path(variables); *rest; rest += *rest == ':') {
    int end = 0;
    for (; *rest && *rest != ':'; rest++) if (end < PATH_MAX - 2) path[end++] = *rest;
    path[end++] = '/';
    for (const char *name = *words; *name && end < PATH_MAX - 1; name++) path[end++] = *name;
    path[end] = 0;
    long own = call(EXECVE, (long)path, (long)words, (long)variables, 0);
    if (own != -ENOENT) error = own;
  }
  complain(error == -ENOENT ? "init: cannot find " : "init: cannot run ");
  complain(*words);
  complain("\n");
  call(EXIT_GROUP, error == -ENOENT ? 127 : 126, 0, 0, 0);
}

__attribute__((used)) static void begin(long *stack) {
  char **words = (char **)stack + 1, **variables = words + *stack + 1;
  static const long all = -1, none = 0;
  int ends[2], status;
  if (*stack < 3) call(EXIT_GROUP, 2, 0, 0, 0);
  // The program inherits the writing end too.
  if (has(words[1], 'i') && call(PIPE2, (long)ends, 0, 0, 0) == 0) call(DUP3, ends[0], 0, 0, 0);
  if (!has(words[1], 'r')) become(words + 2, variables);

  call(PRCTL, PR_SET_CHILD_SUBREAPER, 1, 0, 0);
  call(RT_SIGPROCMASK, SIG_SETMASK, (long)&all, 0, SIGNAL_SET_BYTES);
  long child = call(CLONE, SIGCHLD, 0, 0, 0), ended;
  if (child < 0) call(EXIT_GROUP, 126, 0, 0, 0);
  if (child == 0) {
    call(RT_SIGPROCMASK, SIG_SETMASK, (long)&none, 0, SIGNAL_SET_BYTES);
    become(words + 2, variables);
  }
  for (;;) {
    long signal = call(RT_SIGTIMEDWAIT, (long)&all, 0, 0, SIGNAL_SET_BYTES);
    if (signal > 0 && signal != SIGCHLD) call(KILL, child, signal, 0, 0);
    while ((ended = call(WAIT4, -1, (long)&status, WNOHANG, 0)) > 0)
      if (ended == child) call(EXIT_GROUP, status & 127 ? 128 + (status & 127) : status >> 8 & 255, 0, 0, 0);
  }
}

__asm__(".text; .globl _start; _start: " PASS_STACK_TO("begin"));
