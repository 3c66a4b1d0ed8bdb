// From a ControlNet's picture to what the ControlNet is shown.
#pragma once

#include "pipeline/canvas.h"

// Checks the picture, the kind of hint and the thresholds.
bool lamna_hint_check(const lamna_control *control, lamna_error *err);
// All of the control that shapes lamna_hint_draw().
lamna_hash lamna_hint_key(const lamna_control *control);
// u8 RGB of the painting's size, from the step input "picture".
lamna_value lamna_hint_draw(lamna_graph *g, const lamna_canvas *canvas,
                            const lamna_control *control);
