// Loading Vulkan, and what its results mean.
#include "base/system.h"
#include "device/vulkan/vulkan.h"

lamna_vulkan_api lamna_vk;

static const char remedy[] = "install libvulkan1 and the GPU's Vulkan driver (mesa-vulkan-drivers "
                             "for AMD and Intel)";

static bool has_portability(void) {
    PFN_vkEnumerateInstanceExtensionProperties list =
        (PFN_vkEnumerateInstanceExtensionProperties)lamna_vk.GetInstanceProcAddr(
            NULL, "vkEnumerateInstanceExtensionProperties");
    VkExtensionProperties extensions[128];
    uint32_t count = LAMNA_COUNT(extensions);
    if (list(NULL, &count, extensions) < 0) return false;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(extensions[i].extensionName, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME) == 0)
            return true;
    return false;
}

static bool load(lamna_error *err) {
    // MoltenVK also works without the loader.
    static const char *const files[] = {"libvulkan.so.1", "libvulkan.1.dylib", "libMoltenVK.dylib",
                                        "/opt/homebrew/lib/libMoltenVK.dylib"};
    void *library = NULL;
    for (size_t i = 0; !library && i < LAMNA_COUNT(files); i++)
        library = lamna_library_open(files[i], NULL);
    if (!library ||
        !lamna_library_find(library, "vkGetInstanceProcAddr", &lamna_vk.GetInstanceProcAddr))
        return lamna_fail(err, LAMNA_UNAVAILABLE, "Vulkan's loader is missing; %s", remedy);

    // Drivers that layer Vulkan over another interface are listed only when asked for.
    const bool portability = has_portability();
    const VkInstanceCreateInfo about = {
        VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = portability ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo =
            &(VkApplicationInfo){VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Lamna",
                                 .apiVersion = VK_API_VERSION_1_3},
        .enabledExtensionCount = portability,
        .ppEnabledExtensionNames = (const char *[]){VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME},
    };
    PFN_vkCreateInstance create =
        (PFN_vkCreateInstance)lamna_vk.GetInstanceProcAddr(NULL, "vkCreateInstance");
    if (create(&about, NULL, &lamna_vk.instance) != VK_SUCCESS)
        return lamna_fail(err, LAMNA_UNAVAILABLE, "Vulkan has no driver; %s", remedy);

    bool whole = true;
#define FIND(name)                                                                                 \
    lamna_vk.name = (PFN_vk##name)lamna_vk.GetInstanceProcAddr(lamna_vk.instance, "vk" #name);     \
    whole &= lamna_vk.name != NULL;
    LAMNA_VULKAN_FUNCTIONS(FIND)
    return whole || lamna_fail(err, LAMNA_UNAVAILABLE, "Vulkan is older than 1.2; %s", remedy);
}

bool lamna_vulkan_load(lamna_error *err) {
    static lamna_once once = LAMNA_ONCE_INIT;
    return lamna_do_once(&once, load, err);
}

bool lamna_vk_check(VkResult result, const char *doing, lamna_error *err) {
    switch (result) {
    case VK_SUCCESS: return true;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "%s: the GPU is out of memory; ask for a smaller size or batch, or close "
                          "other programs that use it",
                          doing);
    case VK_ERROR_DEVICE_LOST:
        return lamna_fail(err, LAMNA_DEVICE_LOST, "%s: the GPU was lost; start the program again",
                          doing);
    default: return lamna_fail(err, LAMNA_DEVICE, "%s: Vulkan error %d", doing, result);
    }
}
