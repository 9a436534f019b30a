/* Preloaded into the binary. While a file in the folder $FAULTS exists, the fault of that name is on:
 *
 *   write       writes to the data folder fail with EIO
 *   full        they fail with ENOSPC
 *   sync        syncs of its files fail with EIO
 *   clock       the wall clock is off by the seconds in the file
 *   panic-NAME  the thread of that name cannot read the wall clock, which makes Rust panic
 *   stall       a read of a segment file creates the file `stalled`, and waits until the fault is off
 *   kill        with N in the file, SIGKILL comes just before the Nth write or sync in the data folder,
 *               or send on a socket
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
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
    ssize_t size = pread(file, text, sizeof text - 1, 0);
    close(file);
    return size > 0 ? atol(text) : 0;
}

static int path_contains(int fd, const char *part) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) >= 0 && strstr(path, part);
}

/* Counts a call on a file whose path contains `part`, and kills the process at the chosen one. */
static void kill_point(int fd, const char *part) {
    static atomic_long count;
    long chosen = fault("kill");
    if (chosen && path_contains(fd, part) && ++count == chosen) raise(SIGKILL);
}

static int fails(int fd, const char *name, int code) {
    if (!fault(name) || !path_contains(fd, "/data/")) return 0;
    errno = code;
    return 1;
}

static int write_fails(int fd) {
    kill_point(fd, "/data/");
    return fails(fd, "write", EIO) || fails(fd, "full", ENOSPC);
}

static int sync_fails(int fd) {
    kill_point(fd, "/data/");
    return fails(fd, "sync", EIO);
}

ssize_t write(int fd, const void *bytes, size_t size) {
    return write_fails(fd) ? -1 : REAL(write)(fd, bytes, size);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    return write_fails(fd) ? -1 : REAL(pwrite64)(fd, bytes, size, offset);
}

int fsync(int fd) { return sync_fails(fd) ? -1 : REAL(fsync)(fd); }

int fdatasync(int fd) { return sync_fails(fd) ? -1 : REAL(fdatasync)(fd); }

ssize_t send(int fd, const void *bytes, size_t size, int flags) {
    kill_point(fd, "socket:");
    return REAL(send)(fd, bytes, size, flags);
}

ssize_t read(int fd, void *bytes, size_t size) {
    if (fault("stall") && path_contains(fd, "/data/segments/")) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/stalled", getenv("FAULTS"));
        close(creat(path, 0600));
        while (fault("stall")) usleep(10000);
    }
    return REAL(read)(fd, bytes, size);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock != CLOCK_REALTIME) return result;
    char name[32] = "panic-";
    prctl(PR_GET_NAME, name + strlen(name));
    if (fault(name)) {
        errno = EINVAL;
        return -1;
    }
    time->tv_sec += fault("clock");
    return result;
}
