// The settings that SHARK Studio keeps beside a picture, which is all that its JPEGs have.
#pragma once

#include "studio/settings.h"

// From the JSON of the same name, or else from the picture's row in its folder's imgs_details.csv.
// `file` lies within `folder`, and no link out of that is followed. What cannot be read is left
// out.
void lamna_sidecar_read(const char *folder, const char *file, lamna_settings *settings);
