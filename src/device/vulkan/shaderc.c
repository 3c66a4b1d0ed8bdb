// From GLSL to SPIR-V, through shaderc. It is loaded at run time, so a newer one can be put in the
// cache folder's "vulkan/lib" without building again.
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
        shaderc.options = shaderc.compile_options_initialize();
    }
    if (!shaderc.compiler || !shaderc.options)
        return lamna_fail(err, LAMNA_UNAVAILABLE, "shaderc is missing; install libshaderc1");
    shaderc.compile_options_set_target_env(shaderc.options, ENVIRONMENT_VULKAN, VK_API_VERSION_1_2);
    return true;
}

bool lamna_shaderc_load(lamna_error *err) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, load, err);
}

bool lamna_shaderc_compile(const char *source, const char *name, lamna_buffer *spirv,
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

static bool compile_matrices(lamna_error *err) {
    static const char source[] =
        "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n";
    lamna_buffer spirv = {0};
    bool ok = lamna_shaderc_compile(source, "probe", &spirv, err);
    lamna_buffer_release(&spirv);
    return ok;
}

bool lamna_shaderc_knows_matrices(void) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, compile_matrices, NULL);
}
