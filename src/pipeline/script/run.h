// Custom pipelines: a request's Lua script composes the stages. docs/scripts.md is their manual.
#pragma once

#include <lamna/generate.h>

// lamna_generate() for a request, of this release's size, that names a script.
bool lamna_script_run(lamna_model *model, const lamna_request *request,
                      const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err);
