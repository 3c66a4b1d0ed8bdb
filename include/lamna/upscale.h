// Enlarging pictures with ESRGAN and Real-ESRGAN. See lamna.h for the rules.
#ifndef LAMNA_UPSCALE_H
#define LAMNA_UPSCALE_H

#include <lamna/image.h>
#include <lamna/session.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lamna_upscaler lamna_upscaler;

// `path` is a .pth or .safetensors file. Its weights go to the device with the first picture.
bool lamna_upscaler_open(lamna_session *session, const char *path, lamna_upscaler **out,
                         lamna_error *err);
void lamna_upscaler_close(lamna_upscaler *upscaler);             // before its session
bool lamna_upscaler_is_outdated(const lamna_upscaler *upscaler); // as lamna_model_is_outdated()

int lamna_upscaler_scale(const lamna_upscaler *upscaler); // 1, 2, 4 or 8

// `picture` is RGB. A large one goes through in tiles, which LAMNA_PHASE_DECODE counts. `callbacks`
// may be NULL. Free the result with lamna_image_free().
bool lamna_upscale(lamna_upscaler *upscaler, const lamna_bitmap *picture,
                   const lamna_callbacks *callbacks, lamna_bitmap **out, lamna_error *err);

#ifdef __cplusplus
}
#endif
#endif
