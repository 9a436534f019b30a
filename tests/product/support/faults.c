/* Preloaded into the server. While a file in the folder $FAULTS exists, the fault of that name is on:
 *
 *   write  writes to the data folder fail with EIO
 *   full   they fail with ENOSPC
 *   sync   syncs of its files fail with EIO
 *   clock  the wall clock is off by the seconds in the file
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* The number in the fault's file, or 0 if there is none. */
static long fault(const char *name) {
    char path[PATH_MAX], text[32] = {0};
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    int saved = errno, file = open(path, O_RDONLY);
    errno = saved;
    if (file < 0) return 0;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    return size > 0 ? atol(text) : 0;
}

static int fails(int fd, const char *name, int code) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!fault(name) || readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/data/")) return 0;
    errno = code;
    return 1;
}

static int write_fails(int fd) { return fails(fd, "write", EIO) || fails(fd, "full", ENOSPC); }

ssize_t write(int fd, const void *bytes, size_t size) {
    return write_fails(fd) ? -1 : REAL(write)(fd, bytes, size);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    return write_fails(fd) ? -1 : REAL(pwrite64)(fd, bytes, size, offset);
}

int fsync(int fd) { return fails(fd, "sync", EIO) ? -1 : REAL(fsync)(fd); }

int fdatasync(int fd) { return fails(fd, "sync", EIO) ? -1 : REAL(fdatasync)(fd); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += fault("clock");
    return result;
}
