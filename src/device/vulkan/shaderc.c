// From GLSL to SPIR-V, through shaderc. It is loaded at run time, so a newer one can be put in the
// cache folder's "vulkan/lib" without building again. Where no library loads, as Debian 12's does
// not for lack of glslang's symbols, shaderc's program does the same work.
#include "base/child.h"
#include "base/system.h"
#include "device/vulkan/vulkan.h"

enum { ENVIRONMENT_VULKAN = 0, COMPUTE_SHADER = 2 };

static struct {
    void *(*compiler_initialize)(void);
    void *(*compile_options_initialize)(void);
    void (*compile_options_set_target_env)(void *options, int environment, uint32_t version);
    void *(*compile_into_spv)(void *compiler, const char *source, size_t size, int kind,
                              const char *name, const char *entry, void *options);
    int (*result_get_compilation_status)(void *result);
    size_t (*result_get_length)(void *result);
    const char *(*result_get_bytes)(void *result);
    const char *(*result_get_error_message)(void *result);
    void (*result_release)(void *result);
    void *compiler, *options;
} shaderc;

static bool compile_in_library(const char *source, const char *name, lamna_buffer *spirv,
                               lamna_error *err) {
    void *result = shaderc.compile_into_spv(shaderc.compiler, source, strlen(source),
                                            COMPUTE_SHADER, name, "main", shaderc.options);
    if (!result) return lamna_fail(err, LAMNA_NO_MEMORY, "compiling %s: out of memory", name);
    bool ok =
        shaderc.result_get_compilation_status(result) == 0 ||
        lamna_fail(err, LAMNA_DEVICE, "compiling %s", shaderc.result_get_error_message(result));
    if (ok)
        lamna_append(spirv, shaderc.result_get_bytes(result), shaderc.result_get_length(result));
    shaderc.result_release(result);
    return ok && lamna_buffer_check(spirv, err);
}

// A module ends with its last function's end, so a program that was killed is not believed.
static bool is_whole(const lamna_buffer *spirv) {
    const uint32_t function_end = 0x10038;
    return spirv->size >= 4 && memcmp(spirv->data + spirv->size - 4, &function_end, 4) == 0;
}

static bool compile_in_program(const char *source, const char *name, lamna_buffer *spirv,
                               lamna_error *err) {
    static const char *const words[] = {
        "glslc", "--target-env=vulkan1.2", "-fshader-stage=compute", "-o", "-", "-", NULL};
    lamna_buffer complaints = {0};
    bool ok = lamna_child_run(words, source, spirv, &complaints, err) &&
              (is_whole(spirv) || lamna_fail(err, LAMNA_DEVICE, "compiling %s: %s", name,
                                             complaints.size ? complaints.data : "glslc failed"));
    lamna_buffer_release(&complaints);
    return ok;
}

bool lamna_shaderc_compile(const char *source, const char *name, lamna_buffer *spirv,
                           lamna_error *err) {
    return (shaderc.options ? compile_in_library : compile_in_program)(source, name, spirv, err);
}

static bool compiles(const char *source, lamna_error *err) {
    lamna_buffer spirv = {0};
    bool ok = lamna_shaderc_compile(source, "probe", &spirv, err);
    lamna_buffer_release(&spirv);
    return ok;
}

static bool load(lamna_error *err) {
    char *cache = lamna_cache_folder(NULL);
    char *fetched = cache ? lamna_format(NULL, "%s/vulkan/lib/libshaderc.so.1", cache) : NULL;
    const char *files[] = {fetched, "libshaderc.so.1", "libshaderc_shared.so.1",
                           "libshaderc_shared.1.dylib",
                           "/opt/homebrew/lib/libshaderc_shared.1.dylib"};
    void *library = NULL;
    for (size_t i = !fetched; !library && i < LAMNA_COUNT(files); i++)
        library = lamna_library_open(files[i], NULL);
    lamna_free(fetched);
    lamna_free(cache);

#define FIND(name) lamna_library_find(library, "shaderc_" #name, &shaderc.name)
    if (library && FIND(compiler_initialize) && FIND(compile_options_initialize) &&
        FIND(compile_options_set_target_env) && FIND(compile_into_spv) &&
        FIND(result_get_compilation_status) && FIND(result_get_length) && FIND(result_get_bytes) &&
        FIND(result_get_error_message) && FIND(result_release)) {
        shaderc.compiler = shaderc.compiler_initialize();
        shaderc.options = shaderc.compiler ? shaderc.compile_options_initialize() : NULL;
    }
    if (!shaderc.options)
        return compiles("#version 460\nvoid main() {}\n", NULL) ||
               lamna_fail(err, LAMNA_UNAVAILABLE, "shaderc is missing; install glslc");
    shaderc.compile_options_set_target_env(shaderc.options, ENVIRONMENT_VULKAN, VK_API_VERSION_1_2);
    return true;
}

bool lamna_shaderc_load(lamna_error *err) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, load, err);
}

static bool compile_matrices(lamna_error *err) {
    return compiles(
        "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n", err);
}

bool lamna_shaderc_knows_matrices(void) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, compile_matrices, NULL);
}
