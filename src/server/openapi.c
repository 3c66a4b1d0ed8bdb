// The OpenAPI document. The routes give the paths and summaries, the settings table gives a job's
// settings, and shapes.json gives the rest in a shorthand for JSON Schema:
//
//     "integer", "string?"   a type, which with "?" may be null; "any" is any value
//     "a|b"                  one of these texts
//     "#Job"                 one of the file's "shapes"
//     "number: in seconds"   any of those, with a description
//     [SHAPE]                a list
//     {"id!": SHAPE}         an object; "!" marks a key that must be there
//
// A route there has any of "query", "body", "form", "takes" (a media type), "status", "answer",
// "gives" (a media type) and "events".
#include "server/call.h"

#include "base/text.h"

#include <ctype.h>

extern const char lamna_api_shapes[];

static json_t *expand_word(const char *word, size_t size) {
    const bool may_be_null = word[size - 1] == '?';
    if (*word == '#')
        return json_pack("{ss+%}", "$ref", "#/components/schemas/", word + 1, size - 1);
    if (lamna_after(word, "any")) return json_object();
    if (memchr(word, '|', size))
        return json_pack("{ss so}", "type", "string", "enum", lamna_json_choices(word, size));
    return may_be_null ? json_pack("{s[s%s]}", "type", word, size - 1, "null")
                       : json_pack("{ss%}", "type", word, size);
}

static json_t *expand(json_t *shape) {
    if (json_is_array(shape))
        return json_pack("{ss so}", "type", "array", "items", expand(json_array_get(shape, 0)));
    if (json_is_string(shape)) {
        const char *text = json_string_value(shape), *about = strstr(text, ": ");
        json_t *schema = expand_word(text, about ? (size_t)(about - text) : strlen(text));
        if (about) json_object_set_new(schema, "description", json_string(about + 2));
        return schema;
    }
    json_t *properties = json_object(), *required = json_array(), *inner;
    const char *key;
    json_object_foreach(shape, key, inner) {
        const size_t size = strcspn(key, "!");
        json_object_setn_new(properties, key, size, expand(inner));
        if (key[size]) json_array_append_new(required, json_stringn(key, size));
    }
    return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
                     required);
}

// Adds the media type that the route's `key` describes, or names.
static void add_media(json_t *content, json_t *route, const char *key, const char *type) {
    json_t *value = json_object_get(route, key);
    if (value && type)
        json_object_set_new(content, type, json_pack("{so}", "schema", expand(value)));
    if (value && !type) json_object_set_new(content, json_string_value(value), json_object());
}

static json_t *parameters_of(const char *path, json_t *query) {
    json_t *list = json_array(), *shape;
    const char *brace = strchr(path, '{'), *name;
    if (brace)
        json_array_append_new(list, json_pack("{ss% ss sb s{ss}}", "name", brace + 1,
                                              strcspn(brace + 1, "}"), "in", "path", "required",
                                              true, "schema", "type", "string"));
    json_object_foreach(query, name, shape) {
        json_array_append_new(
            list, json_pack("{ss ss so}", "name", name, "in", "query", "schema", expand(shape)));
    }
    return list;
}

static json_t *describe(const lamna_route *route, json_t *known) {
    json_t *takes = json_object(), *gives = json_object();
    add_media(takes, known, "body", "application/json");
    add_media(takes, known, "form", "multipart/form-data");
    add_media(takes, known, "takes", NULL);
    add_media(gives, known, "answer", "application/json");
    add_media(gives, known, "events", "text/event-stream");
    add_media(gives, known, "gives", NULL);
    const char *status = json_string_value(json_object_get(known, "status"));
    // clang-format off
    json_t *operation = json_pack("{ss so s{s{ss so} s{ss s{s{s{ss}}}}}}",
        "summary", route->summary,
        "parameters", parameters_of(route->path, json_object_get(known, "query")),
        "responses",
            status ? status : "200", "description", "Success", "content", gives,
            "default", "description", "A refusal or a failure", "content", "application/json",
                "schema", "$ref",
                lamna_speaks_web_ui(route->path) ? "#/components/schemas/WebUiRefusal"
                : strcmp(route->path, "/health") == 0 ? "#/components/schemas/Health"
                                                      : "#/components/schemas/Refusal");
    // clang-format on
    if (json_object_size(takes) > 0)
        json_object_set_new(operation, "requestBody", json_pack("{sO}", "content", takes));
    json_decref(takes);
    return operation;
}

static json_t *list_paths(json_t *known) {
    json_t *paths = json_object();
    const lamna_route *route;
    for (size_t i = 0; (route = lamna_route_at(i)); i++) {
        if (!route->summary) continue;
        char key[128], method[8] = "";
        snprintf(key, sizeof key, "%s %s", route->method, route->path);
        for (size_t c = 0; route->method[c]; c++) method[c] = (char)tolower(route->method[c]);
        if (!json_object_get(paths, route->path))
            json_object_set_new(paths, route->path, json_object());
        json_object_set_new(json_object_get(paths, route->path), method,
                            describe(route, json_object_get(known, key)));
    }
    return paths;
}

static bool openapi(lamna_call *call, lamna_error *err) {
    json_t *file = json_loads(lamna_api_shapes, 0, NULL), *shape;
    json_t *schemas = json_pack("{s{ss so}}", "Settings", "type", "object", "properties",
                                lamna_setting_schemas(call->server));
    const char *name;
    json_object_foreach(json_object_get(file, "shapes"), name, shape) {
        json_object_set_new(schemas, name, expand(shape));
    }
    // clang-format off
    json_t *document = json_pack("{ss s{ss ss} s[{ss}] so* so s{so s{s{ss ss}}}}",
        "openapi", "3.1.0",
        "info", "title", "Lamna", "version", lamna_version(),
        "servers", "url", ".",
        "security", call->server->options.api_key ? json_pack("[{s[]}]", "key") : NULL,
        "paths", list_paths(json_object_get(file, "routes")),
        "components",
            "schemas", schemas,
            "securitySchemes", "key", "type", "http", "scheme", "bearer");
    // clang-format on
    json_decref(file);
    return lamna_answer_json(call, document, err);
}

const lamna_route lamna_openapi_routes[] = {
    {"GET", "/openapi.json", openapi, "Give this document"},
    {0},
};
