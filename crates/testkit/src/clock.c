/* Preloaded into a daemon, to move its wall clock and nothing else.
 *
 * The file named by SHIFTED_CLOCK holds two 64-bit words: the offset in seconds, and a count of the
 * readings that the offset has changed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *words;
static int (*real)(clockid_t, struct timespec *);

__attribute__((constructor)) static void attach(void) {
    int file = open(getenv("SHIFTED_CLOCK"), O_RDWR | O_CLOEXEC);
    void *mapped = mmap(NULL, 2 * sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) abort();
    close(file);
    words = mapped;
    real = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    /* An allocator may ask before the constructor has run. */
    if (!real) return syscall(SYS_clock_gettime, clock, time);
    int result = real(clock, time);
    int64_t offset = words[0];
    if (clock == CLOCK_REALTIME && offset != 0) {
        time->tv_sec += offset;
        words[1]++;
    }
    return result;
}
