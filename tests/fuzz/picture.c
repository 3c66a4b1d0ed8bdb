#include "support/fuzz.h"

#include <lamna/image.h>
#include <stdlib.h>
#include <string.h>

static uint32_t checksum(const uint8_t *data, size_t size) {
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        sum ^= data[i];
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0xEDB88320 : 0);
    }
    return ~sum;
}

// Otherwise almost every mutation of a PNG would be refused for its checksum alone.
static void mend_chunks(uint8_t *png, size_t size) {
    for (size_t at = 8, length; at + 12 <= size; at += length + 12) {
        length = 0;
        for (size_t i = 0; i < 4; i++) length = length << 8 | png[at + i];
        if (length > size - at - 12) return;
        const uint32_t sum = checksum(png + at + 4, length + 4);
        for (size_t i = 0; i < 4; i++) png[at + 8 + length + i] = (uint8_t)(sum >> (24 - 8 * i));
    }
}

static void read_picture(const uint8_t *data, size_t size) {
    lamna_bitmap *bitmap;
    char *text;
    if (lamna_image_decode(data, size, (lamna_pixels)(size % 3), &bitmap, NULL))
        lamna_image_free(bitmap);
    if (lamna_image_find_text(data, size, "parameters", &text, NULL)) lamna_image_free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_picture(data, size);
    uint8_t *png = lamna_is_png(data, size) ? malloc(size) : NULL;
    if (!png) return 0;
    mend_chunks(memcpy(png, data, size), size);
    read_picture(png, size);
    free(png);
    return 0;
}
