// disk_cache [ROUNDS]: asks the cache of kernels for some entries, and puts in those that it lacks.
// With ROUNDS it does so again and again, and trims the cache between. Prints how many it found,
// and fails if one was wrong.
#include "device/disk_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ENTRIES = 8, SIZE = 50000 };

int main(int argc, char **argv) {
    static char wanted[SIZE];
    const long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    int found = 0, wrong = 0;
    for (long round = 0; round < rounds; round++) {
        if (round > 0) lamna_disk_cache_trim(ENTRIES * SIZE * 3 / 4);
        for (int i = 0; i < ENTRIES; i++) {
            const lamna_hash key = lamna_hash_number((lamna_hash){0}, i);
            lamna_buffer entry = {0};
            memset(wanted, 'a' + i, SIZE);
            if (lamna_disk_cache_get(key, &entry)) {
                found++;
                wrong += entry.size != SIZE || memcmp(entry.data, wanted, SIZE) != 0;
            } else {
                lamna_disk_cache_put(key, wanted, SIZE);
            }
            lamna_buffer_release(&entry);
        }
    }
    printf("%d found\n", found);
    return wrong > 0;
}
