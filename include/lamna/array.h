// Arrays: dense tensors that stay on a session's device. See lamna.h for the rules.
#ifndef LAMNA_ARRAY_H
#define LAMNA_ARRAY_H

#include <lamna/session.h>

#ifdef __cplusplus
extern "C" {
#endif

// Numbers never change, and later releases may add more.
typedef enum {
    LAMNA_ELEMENT_F32 = 0,
    LAMNA_ELEMENT_F16 = 1,
    LAMNA_ELEMENT_BF16 = 2,
    LAMNA_ELEMENT_I32 = 3,
    LAMNA_ELEMENT_U8 = 4,
} lamna_element;

// Row-major, with 1 to 2^31 - 1 elements: {LAMNA_ELEMENT_U8, 4, {1, 1080, 1920, 3}}.
// This struct never grows.
typedef struct {
    lamna_element element;
    int rank; // 0 to 6
    int64_t dims[6];
} lamna_array_type;

// A VkDeviceMemory of the caller's, on the session's card. It is not a dedicated allocation.
typedef struct {
    size_t size;
    int descriptor;          // an opaque one from vkGetMemoryFdKHR(), which stays the caller's
    uint32_t memory_type;    // the allocation's memoryTypeIndex
    uint64_t bytes;          // and its allocationSize
    uint64_t offset;         // of the array within it: a multiple of 16
    uint8_t device_uuid[16]; // the card's, from VkPhysicalDeviceIDProperties
} lamna_exported_memory;

typedef struct lamna_array lamna_array;

// `data` fills it; with NULL, its contents are undefined.
bool lamna_array_create(lamna_session *session, lamna_array_type type, const void *data,
                        lamna_array **out, lamna_error *err);
// Uses the caller's memory, without a copy: a pointer on a CPU, an address of hipMalloc(), or a
// CUdeviceptr of the device's primary context. It is aligned to 16 bytes, and stays valid until the
// work that uses it has ended.
bool lamna_array_wrap(lamna_session *session, lamna_array_type type, uint64_t address,
                      lamna_array **out, lamna_error *err);
// The same for a Vulkan session, whose VkDevice is its own. The array keeps the memory alive.
bool lamna_array_import(lamna_session *session, lamna_array_type type,
                        const lamna_exported_memory *memory, lamna_array **out, lamna_error *err);
// Before its session is closed. Freeing Lamna's own memory waits for the work that is queued.
void lamna_array_free(lamna_array *array);

lamna_array_type lamna_array_describe(const lamna_array *array);
size_t lamna_array_bytes(const lamna_array *array);
uint64_t lamna_array_address(const lamna_array *array);

// Both take their place in the session's one queue, and only reading waits. `bytes` is its size.
bool lamna_array_write(lamna_array *array, const void *data, size_t bytes, lamna_error *err);
bool lamna_array_read(const lamna_array *array, void *data, size_t bytes, lamna_error *err);

#ifdef __cplusplus
}
#endif
#endif
