// Lamna: Stable Diffusion and chat from C.
//
//     lamna_error err;
//     lamna_session *session = NULL;
//     lamna_model *model = NULL;
//     lamna_result *result = NULL;
//     lamna_request request = {sizeof request};
//
//     if (!lamna_session_open(NULL, &session, &err)) goto done;
//     if (!lamna_model_open(session, "stabilityai/sd-turbo", NULL, &model, &err)) goto done;
//     lamna_model_defaults(model, &request);
//     request.prompt = "a sailboat";
//     if (!lamna_generate(model, &request, NULL, &result, &err)) goto done;
//     show(lamna_result_picture(result, 0));
//   done:
//     lamna_result_free(result);
//     lamna_model_close(model);
//     lamna_session_close(session);
//
// These rules hold throughout:
//
// - Text is UTF-8. A call keeps no pointer that it was given, unless its comment says so.
// - A struct that the caller owns begins with its own size, so that later releases can add fields.
//   Start it as `{sizeof name}`: a field that is zero, or missing, asks for nothing special.
// - A struct that Lamna owns may gain fields at its end: read it through the pointer you got.
// - Functions that close or free accept NULL.
// - Any thread may call any function, but for closing what another thread still uses. The jobs of
//   one session take turns on its device.
// - The library never prints, exits or aborts.
#ifndef LAMNA_H
#define LAMNA_H

#include <lamna/bench.h>
#include <lamna/chat.h>
#include <lamna/error.h>
#include <lamna/files.h>
#include <lamna/generate.h>
#include <lamna/graph.h>
#include <lamna/hub.h>
#include <lamna/image.h>
#include <lamna/model.h>
#include <lamna/scheduler.h>
#include <lamna/session.h>
#include <lamna/tune.h>
#include <lamna/upscale.h>

#endif
