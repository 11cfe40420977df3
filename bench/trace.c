// Preloaded into a daemon, it logs the first call of each function.
// TRACE_STARTS has their offsets, sorted, and TRACE_LOG gets them, each as eight bytes.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>
#include <unistd.h>

#define BREAKPOINT 0xcc

static unsigned char *base, *original;
static int log_file;

static int note_base(struct dl_phdr_info *program, size_t size, void *unused) {
    base = (unsigned char *)program->dlpi_addr;
    return 1;
}

static void on_breakpoint(int signal, siginfo_t *info, void *context) {
    int saved = errno;
    greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    uint64_t offset = (unsigned char *)--*next - base;
    base[offset] = original[offset];
    if (write(log_file, &offset, sizeof offset) < 0) abort();
    errno = saved;
}

__attribute__((constructor)) static void arm(int count, char **arguments) {
    if (count < 2 || strcmp(basename(arguments[0]), "homeport")) return;
    if (strcmp(arguments[1], "up") && strcmp(arguments[1], getenv("TRACE_ROLE"))) return;

    struct stat file;
    int list = open(getenv("TRACE_STARTS"), O_RDONLY | O_CLOEXEC);
    log_file = open(getenv("TRACE_LOG"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log_file < 0 || fstat(list, &file)) abort();
    uint64_t *starts = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, list, 0);
    size_t functions = file.st_size / sizeof *starts;
    uint64_t first = starts[0] & -4096, end = starts[functions - 1] + 1;

    dl_iterate_phdr(note_base, NULL);
    original = malloc(end);
    if (!original || mprotect(base + first, end - first, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    memcpy(original + first, base + first, end - first);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL);
    for (size_t at = 0; at < functions; at++) base[starts[at]] = BREAKPOINT;
}
