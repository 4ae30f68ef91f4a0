// Preloaded into a node, this delays each sync of its metadata log. The file `DIRECTORY.delay`, beside the node's data
// directory, holds the milliseconds.

#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long delay_ms(const char *path) {
    long ms = 0;
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%ld", &ms) != 1) ms = 0;
        fclose(file);
    }
    return ms;
}

int fdatasync(int descriptor) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    char *metadata = readlink(link, path, sizeof path - 1) > 0 ? strstr(path, "/metadata/") : NULL;
    if (metadata) {
        strcpy(metadata, ".delay");
        for (long waited = 0; waited < delay_ms(path); waited += 50) usleep(50000);
    }
    return syscall(SYS_fdatasync, descriptor);
}
