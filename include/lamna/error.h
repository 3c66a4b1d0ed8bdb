// How every Lamna function reports failure.
//
// A function that can fail returns false (or NULL) and fills the lamna_error that the caller
// passed. The caller owns that struct, so reporting a failure never allocates; NULL discards the
// report.
#ifndef LAMNA_ERROR_H
#define LAMNA_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

// Numbers never change, and later releases may add more.
typedef enum {
    LAMNA_OK = 0,
    LAMNA_INVALID = 1,      // an argument or a setting is wrong
    LAMNA_NOT_FOUND = 2,    // a file, tensor or model does not exist
    LAMNA_DAMAGED = 3,      // a file is truncated, foreign or inconsistent
    LAMNA_UNSUPPORTED = 4,  // well formed, but beyond what Lamna does
    LAMNA_UNAVAILABLE = 5,  // a device, driver or server is absent
    LAMNA_DENIED = 6,       // permission or a token is needed
    LAMNA_NO_MEMORY = 7,    // on the host or on the device
    LAMNA_IO = 8,           // reading or writing failed, as on a full disk
    LAMNA_CANCELLED = 9,    // a callback asked to stop
    LAMNA_BUSY = 10,        // try again when other work has ended
    LAMNA_NUMERIC = 11,     // the result is not finite
    LAMNA_DEVICE = 12,      // the device or one of its libraries failed
    LAMNA_INTERNAL = 13,    // a fault in Lamna itself
    LAMNA_DEVICE_LOST = 14, // the device can do no more work until the program starts again
    LAMNA_NOT_RUN = 15,     // the target is not present, so its kernels were only written out
} lamna_code;

typedef struct {
    lamna_code code;
    char message[512]; // UTF-8; names the cause and, where there is one, the remedy
} lamna_error;

#ifdef __cplusplus
}
#endif
#endif
