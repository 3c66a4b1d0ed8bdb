// Memory that an application exports from a VkDevice of its own. Runs on vulkan://0.
#include "base/system.h"
#include "device/vulkan/vulkan.h"
#include "support/test.h"

#include <lamna/lamna.h>

enum { BYTES = 1 << 16, OFFSET = 4096 + 16 };

static const lamna_array_type row = {LAMNA_ELEMENT_F32, 1, {4}};
static lamna_error err;

typedef struct {
    VkDevice device;
    VkDeviceMemory memory;
    lamna_exported_memory exported;
    float *mapped; // NULL where the card's memory is out of the host's sight
} application;

static lamna_session *open_session(const char *device) {
    lamna_session *session;
    bool ok = lamna_session_open(&(lamna_session_options){sizeof(lamna_session_options), device},
                                 &session, &err);
    if (!ok && err.code == LAMNA_UNAVAILABLE && !lamna_environment("LAMNA_REQUIRE_GPU")) skip();
    assert_ok(ok, &err);
    return session;
}

// Exports memory of the first type that is on the card.
static application start(void) {
    application a = {.exported = {sizeof a.exported, .bytes = BYTES}};
    lamna_vulkan_card card;
    assert_ok(lamna_vulkan_find_card(0, NULL, &card, &err), &err);
    if (!card.imports) skip();
    assert_ok(lamna_vulkan_create_device(&card, &a.device, &err), &err);
    memcpy(a.exported.device_uuid, card.uuid, sizeof card.uuid);

    VkPhysicalDeviceMemoryProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    lamna_vk.GetPhysicalDeviceMemoryProperties2(card.handle, &all);
    const VkMemoryType *type = all.memoryProperties.memoryTypes;
    for (; !(type->propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT); type++)
        a.exported.memory_type++;

    const VkExternalMemoryHandleTypeFlagBits opaque = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    const VkExportMemoryAllocateInfo shared = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                               .handleTypes = opaque};
    const VkMemoryAllocateInfo about = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &shared, BYTES,
                                        a.exported.memory_type};
    assert_int_equal(lamna_vk.AllocateMemory(a.device, &about, NULL, &a.memory), VK_SUCCESS);
    const VkMemoryGetFdInfoKHR which = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL, a.memory,
                                        opaque};
    PFN_vkGetMemoryFdKHR get =
        (PFN_vkGetMemoryFdKHR)lamna_vk.GetInstanceProcAddr(lamna_vk.instance, "vkGetMemoryFdKHR");
    assert_int_equal(get(a.device, &which, &a.exported.descriptor), VK_SUCCESS);
    if (type->propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
        assert_int_equal(lamna_vk.MapMemory(a.device, a.memory, 0, BYTES, 0, (void **)&a.mapped),
                         VK_SUCCESS);
    return a;
}

static void stop(application *a) {
    lamna_descriptor_close(a->exported.descriptor);
    lamna_vk.FreeMemory(a->device, a->memory, NULL);
    lamna_vk.DestroyDevice(a->device, NULL);
}

static lamna_array *imported(lamna_session *session, const application *a, uint64_t offset) {
    lamna_exported_memory memory = a->exported;
    memory.offset = offset;
    lamna_array *array;
    assert_ok(lamna_array_import(session, row, &memory, &array, &err), &err);
    return array;
}

static void assert_holds(const lamna_array *array, const float want[4]) {
    float got[4];
    assert_ok(lamna_array_read(array, got, sizeof got, &err), &err);
    assert_memory_equal(got, want, sizeof got);
}

static lamna_executable *make_squarer(lamna_session *session) {
    lamna_builder *b;
    lamna_executable *e;
    assert_ok(lamna_builder_create(session, &b, &err), &err);
    const lamna_value x = lamna_build_input(b, row);
    lamna_build_output(b, lamna_build_function(b, "mul", x, x));
    assert_ok(lamna_builder_finish(b, &e, &err), &err);
    lamna_builder_free(b);
    return e;
}

// Each round imports anew, often at the old address, where the plan replays its recording.
TEST(a_plan_reads_and_writes_it_in_place) {
    lamna_session *session = open_session("vulkan"), *other = open_session("vulkan");
    application a = start();
    lamna_executable *e = make_squarer(session);
    lamna_array *given = imported(other, &a, 0), *seen = imported(other, &a, OFFSET);
    for (int round = 0; round < 4; round++) {
        const float last = (float)round, squares[] = {1, 4, 9, last * last};
        assert_ok(lamna_array_write(given, (float[]){1, 2, 3, last}, sizeof squares, &err), &err);
        assert_holds(given, (float[]){1, 2, 3, last});

        lamna_array *input = imported(session, &a, 0), *output = imported(session, &a, OFFSET);
        for (int again = 0; again < round + 1; again++) {
            lamna_run *run;
            assert_ok(lamna_submit(e, (const lamna_array *[]){input}, 1, &output, 1, &run, &err) &&
                          lamna_run_wait(run, &err),
                      &err);
            lamna_run_free(run);
        }
        assert_holds(seen, squares);
        if (a.mapped) assert_memory_equal(a.mapped + OFFSET / 4, squares, sizeof squares);
        lamna_array_free(output);
        lamna_array_free(input);
    }
    stop(&a);
    assert_holds(seen, (float[]){1, 4, 9, 9});
    lamna_array_free(seen);
    lamna_array_free(given);
    lamna_executable_free(e);
    lamna_session_close(other);
    lamna_session_close(session);
}

TEST(a_wrong_description_is_refused) {
    lamna_session *session = open_session("vulkan");
    application a = start();
    lamna_exported_memory wrong[6];
    for (size_t i = 0; i < LAMNA_COUNT(wrong); i++) wrong[i] = a.exported;
    wrong[0].offset = 4;
    wrong[1].offset = BYTES;
    wrong[2].offset = UINT64_MAX - 15;
    wrong[3].memory_type = 99;
    wrong[4].device_uuid[3] ^= 1;
    wrong[5].descriptor = -1;
    const char *const words[] = {"multiple of 16", "do not fit",   "do not fit",
                                 "type 99",        "another card", "descriptor -1"};
    for (size_t i = 0; i < LAMNA_COUNT(wrong); i++) {
        lamna_array *array;
        assert_refused(lamna_array_import(session, row, &wrong[i], &array, &err), &err,
                       LAMNA_INVALID, words[i]);
        assert_null(array);
    }
    lamna_array_free(imported(session, &a, BYTES - 16));
    stop(&a);
    lamna_session_close(session);
}

TEST(other_devices_point_to_wrapping) {
    lamna_session *session = open_session("ref");
    const lamna_exported_memory memory = {sizeof memory, .bytes = BYTES};
    lamna_array *array;
    assert_refused(lamna_array_import(session, row, &memory, &array, &err), &err, LAMNA_UNSUPPORTED,
                   "wrap an address");
    assert_refused(lamna_array_import(session, row, NULL, &array, &err), &err, LAMNA_INVALID,
                   "do not fit");
    lamna_session_close(session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_reads_and_writes_it_in_place),
        cmocka_unit_test(a_wrong_description_is_refused),
        cmocka_unit_test(other_devices_point_to_wrapping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
