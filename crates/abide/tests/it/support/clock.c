// A preloaded library that freezes the wall clock at the Unix time stored in the file $CLOCK_FILE.

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    const char *path = clock == CLOCK_REALTIME ? getenv("CLOCK_FILE") : NULL;
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return syscall(SYS_clock_gettime, clock, time);
    long seconds;
    if (fscanf(file, "%ld", &seconds) != 1) abort();
    fclose(file);
    *time = (struct timespec){.tv_sec = seconds};
    return 0;
}
