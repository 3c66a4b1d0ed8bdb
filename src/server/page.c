// The files of web/, which are built into the program.
#include "server/call.h"

// X(path, symbol, type)
#define FILES(X)                                                                                   \
    X("/", index_html, "text/html")                                                                \
    X("/icon.svg", icon_svg, "image/svg+xml")                                                      \
    X("/icons.svg", icons_svg, "image/svg+xml")                                                    \
    X("/chat.css", chat_css, "text/css")                                                           \
    X("/gallery.css", gallery_css, "text/css")                                                     \
    X("/models.css", models_css, "text/css")                                                       \
    X("/style.css", style_css, "text/css")                                                         \
    X("/workspace.css", workspace_css, "text/css")                                                 \
    X("/api.js", api_js, "text/javascript")                                                        \
    X("/brush.js", brush_js, "text/javascript")                                                    \
    X("/chat.js", chat_js, "text/javascript")                                                      \
    X("/controls.js", controls_js, "text/javascript")                                              \
    X("/conversations.js", conversations_js, "text/javascript")                                    \
    X("/dom.js", dom_js, "text/javascript")                                                        \
    X("/easel.js", easel_js, "text/javascript")                                                    \
    X("/form.js", form_js, "text/javascript")                                                      \
    X("/gallery.js", gallery_js, "text/javascript")                                                \
    X("/hints.js", hints_js, "text/javascript")                                                    \
    X("/jobs.js", jobs_js, "text/javascript")                                                      \
    X("/live.js", live_js, "text/javascript")                                                      \
    X("/loras.js", loras_js, "text/javascript")                                                    \
    X("/main.js", main_js, "text/javascript")                                                      \
    X("/models.js", models_js, "text/javascript")                                                  \
    X("/presets.js", presets_js, "text/javascript")                                                \
    X("/script.js", script_js, "text/javascript")                                                  \
    X("/stage.js", stage_js, "text/javascript")                                                    \
    X("/studio.js", studio_js, "text/javascript")                                                  \
    X("/viewer.js", viewer_js, "text/javascript")                                                  \
    X("/workspace.js", workspace_js, "text/javascript")

#define DEFINE(path, name, type)                                                                   \
    extern const char lamna_web_##name[];                                                          \
    extern const size_t lamna_web_##name##_size;                                                   \
    static bool name(lamna_call *call, lamna_error *err) {                                         \
        return lamna_answer(call, type "; charset=utf-8", lamna_web_##name,                        \
                            lamna_web_##name##_size, err);                                         \
    }
FILES(DEFINE)

#define ROUTE(path, name, type) {"GET", path, name},
const lamna_route lamna_page_routes[] = {FILES(ROUTE){0}};
