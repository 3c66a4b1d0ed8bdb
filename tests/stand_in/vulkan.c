// A stand-in for Vulkan's loader, which shows the real one's first device as several cards.
//
//     STAND_IN_LOADER  the real loader's path
//     STAND_IN_CARDS   "VENDOR,KIND,NAME;...": a PCI number, and discrete, integrated or metal
//     STAND_IN_TROUBLE a folder. While it holds a file "lost", waiting for a card fails as when one
//                      falls off its bus; while it holds "hung", the wait does not return.
//
// A metal card behaves as MoltenVK's does: an instance sees it only if it asks for portability, and
// it opens only with the portability subset.
#include "fault.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

typedef struct VkPhysicalDevice_T {
    char vendor[16], kind[16], name[64];
} card;

static const char subset[] = "VK_KHR_portability_subset";
static PFN_vkGetInstanceProcAddr find_real;
static VkInstance instance;
static VkPhysicalDevice device;
static card cards[8];
static uint32_t card_count;

#define REAL(name) ((PFN_vk##name)find_real(instance, "vk" #name))

static bool is(const card *c, const char *kind) {
    return strcmp(c->kind, kind) == 0;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *about,
                               const VkAllocationCallbacks *allocator, VkInstance *out) {
    const bool portable = about->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    int length = 0;
    for (const char *text = getenv("STAND_IN_CARDS"); text && *text; text += length) {
        card *c = &cards[card_count];
        if (sscanf(text + (*text == ';'), "%15[^,],%15[^,],%63[^;]%n", c->vendor, c->kind, c->name,
                   &length) != 3)
            return VK_ERROR_INITIALIZATION_FAILED;
        length += *text == ';';
        card_count += portable || !is(c, "metal");
    }
    const VkResult result = REAL(CreateInstance)(about, allocator, out);
    if (result) return result;
    instance = *out;
    return REAL(EnumeratePhysicalDevices)(instance, &(uint32_t){1}, &device);
}

static VkResult EnumeratePhysicalDevices(__attribute__((unused)) VkInstance owner, uint32_t *count,
                                         card **out) {
    for (*count = 0; *count < card_count; ++*count) out[*count] = &cards[*count];
    return VK_SUCCESS;
}

static VkResult EnumerateDeviceExtensionProperties(card *c, const char *layer, uint32_t *count,
                                                   VkExtensionProperties *out) {
    const VkResult result = REAL(EnumerateDeviceExtensionProperties)(device, layer, count, out);
    if (is(c, "metal")) memcpy(out[(*count)++].extensionName, subset, sizeof subset);
    return result;
}

static void GetPhysicalDeviceProperties2(card *c, VkPhysicalDeviceProperties2 *out) {
    REAL(GetPhysicalDeviceProperties2)(device, out);
    out->properties.vendorID = (uint32_t)strtoul(c->vendor, NULL, 16);
    out->properties.deviceType = is(c, "discrete") ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                                   : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    memcpy(out->properties.deviceName, c->name, sizeof c->name);
    for (VkBaseOutStructure *more = out->pNext; more && is(c, "metal"); more = more->pNext)
        if (more->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
            ((VkPhysicalDeviceDriverProperties *)more)->driverID = VK_DRIVER_ID_MOLTENVK;
}

static VkResult CreateDevice(card *c, const VkDeviceCreateInfo *given,
                             const VkAllocationCallbacks *allocator, VkDevice *out) {
    const char *names[32];
    VkDeviceCreateInfo about = *given;
    about.ppEnabledExtensionNames = names;
    about.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < given->enabledExtensionCount; i++)
        if (strcmp(given->ppEnabledExtensionNames[i], subset) != 0)
            names[about.enabledExtensionCount++] = given->ppEnabledExtensionNames[i];
    if (given->enabledExtensionCount - about.enabledExtensionCount != is(c, "metal"))
        return VK_ERROR_INITIALIZATION_FAILED;
    return REAL(CreateDevice)(device, &about, allocator, out);
}

// The rest pass on, with the real device in the card's place.

#define UNUSED __attribute__((unused))

static void GetPhysicalDeviceFeatures2(UNUSED card *c, VkPhysicalDeviceFeatures2 *out) {
    REAL(GetPhysicalDeviceFeatures2)(device, out);
}

static void GetPhysicalDeviceMemoryProperties2(UNUSED card *c,
                                               VkPhysicalDeviceMemoryProperties2 *out) {
    REAL(GetPhysicalDeviceMemoryProperties2)(device, out);
}

static void GetPhysicalDeviceQueueFamilyProperties(UNUSED card *c, uint32_t *count,
                                                   VkQueueFamilyProperties *out) {
    REAL(GetPhysicalDeviceQueueFamilyProperties)(device, count, out);
}

static VkResult GetPhysicalDeviceCooperativeMatrixPropertiesKHR(UNUSED card *c, uint32_t *count,
                                                                void *out) {
    typedef VkResult lister(VkPhysicalDevice, uint32_t *, void *);
    return ((lister *)find_real(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"))(
        device, count, out);
}

// These can fail on request.

static VkResult AllocateMemory(VkDevice owner, const VkMemoryAllocateInfo *about,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *out) {
    const VkResult fault = fault_in("vkAllocateMemory");
    return fault ? fault : REAL(AllocateMemory)(owner, about, allocator, out);
}

static VkResult CreateShaderModule(VkDevice owner, const VkShaderModuleCreateInfo *about,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *out) {
    const VkResult fault = fault_in("vkCreateShaderModule");
    return fault ? fault : REAL(CreateShaderModule)(owner, about, allocator, out);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *about,
                            VkFence fence) {
    const VkResult fault = fault_in("vkQueueSubmit");
    return fault ? fault : REAL(QueueSubmit)(queue, count, about, fence);
}

static bool has_trouble(const char *name) {
    const char *folder = getenv("STAND_IN_TROUBLE");
    char path[4096];
    return folder && snprintf(path, sizeof path, "%s/%s", folder, name) > 0 && !access(path, F_OK);
}

static VkResult WaitSemaphores(VkDevice owner, const VkSemaphoreWaitInfo *about, uint64_t timeout) {
    while (has_trouble("hung")) usleep(10000);
    const VkResult result = REAL(WaitSemaphores)(owner, about, timeout);
    return has_trouble("lost") ? VK_ERROR_DEVICE_LOST : result;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance owner, const char *name) {
#define OWN(function)                                                                              \
    { "vk" #function, (PFN_vkVoidFunction)(function) }
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } own[] = {
        OWN(CreateInstance),
        OWN(EnumeratePhysicalDevices),
        OWN(EnumerateDeviceExtensionProperties),
        OWN(GetPhysicalDeviceProperties2),
        OWN(CreateDevice),
        OWN(GetPhysicalDeviceFeatures2),
        OWN(GetPhysicalDeviceMemoryProperties2),
        OWN(GetPhysicalDeviceQueueFamilyProperties),
        OWN(GetPhysicalDeviceCooperativeMatrixPropertiesKHR),
        OWN(AllocateMemory),
        OWN(CreateShaderModule),
        OWN(QueueSubmit),
        OWN(WaitSemaphores),
    };
    if (!find_real) {
        void *found = dlsym(dlopen(getenv("STAND_IN_LOADER"), RTLD_NOW), __func__);
        memcpy(&find_real, &found, sizeof found);
    }
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        if (strcmp(own[i].name, name) == 0) return own[i].function;
    return find_real(owner, name);
}
