// The table of targets, against the names that SHARK gives to cards.
#include "support/test.h"
#include "target/cards.h"

enum { AMD = LAMNA_VENDOR_AMD, NVIDIA = LAMNA_VENDOR_NVIDIA, INTEL = LAMNA_VENDOR_INTEL };

typedef struct {
    lamna_card_report report;
    const char *target;
} inference;

static void expect(const inference *rows, size_t count) {
    for (const inference *row = rows; row < rows + count; row++) {
        const lamna_card card = lamna_card_infer(&row->report);
        assert_string_equal(card.name, row->target);

        lamna_card again;
        lamna_error err;
        assert_ok(lamna_card_parse(card.name, &again, &err), &err);
        assert_ptr_equal(again.family, card.family);
        assert_string_equal(again.driver, "vulkan");
        assert_int_equal(again.is_unknown, card.is_unknown);
    }
}

TEST(a_name_gives_sharks_vulkan_target) {
    static const inference rows[] = {
        {{"Apple M1 Pro"}, "m1-moltenvk-macos"},
        {{"Apple M2"}, "m1-moltenvk-macos"},
        {{"NVIDIA GeForce RTX 2080 Ti"}, "turing-rtx2080-linux"},
        {{"Quadro RTX 6000"}, "turing-rtx6000-linux"},
        {{"NVIDIA A100-SXM4-40GB"}, "ampere-a100-linux"},
        {{"NVIDIA GeForce RTX 3060 Laptop GPU"}, "ampere-rtx3060-linux"},
        {{"NVIDIA GeForce RTX 4090"}, "ampere-rtx4090-linux"},
        {{"NVIDIA TITAN RTX"}, "turing-titanrtx-linux"},
        {{"NVIDIA GeForce GTX 1070"}, "pascal-gtx1070-linux"},
        {{"AMD Radeon RX 7900 XTX"}, "rdna3-7900-linux"},
        {{"AMD Radeon RX 7800 XT"}, "rdna3-7800-linux"},
        {{"AMD Radeon 780M Graphics"}, "rdna3-780m-linux"},
        {{"AMD Radeon PRO W7900"}, "rdna3-w7900-linux"},
        {{"AMD Radeon RX 6600"}, "rdna2-unknown-linux"},
        {{"Intel(R) Arc(TM) A750 Graphics"}, "arc-770-linux"},
        {{"AMD Radeon Pro V620"}, "rdna2-v620-linux"},
        {{"Adreno (TM) 740"}, "adreno-a740-linux"},
        {{"Moore Threads S80", 0x1ED5, 128}, "unknown-unknown-linux"},
    };
    expect(rows, LAMNA_COUNT(rows));
}

TEST(the_drivers_report_outweighs_the_name) {
    static const inference rows[] = {
        {{"AMD Radeon RX 7900 XTX (RADV NAVI31)", AMD, 32, true}, "rdna3-7900-linux"},
        {{"AMD Radeon RX 7900 XTX", AMD, 32, false}, "rdna3-7900-linux"}, // an old driver
        {{"AMD Radeon Graphics", AMD, 32, true}, "rdna3-unknown-linux"},
        {{"AMD Radeon Graphics", AMD, 32, false}, "rdna2-unknown-linux"},
        {{"AMD Radeon RX Vega", AMD, 64, false}, "rgcn5-unknown-linux"},
        {{"AMD Radeon HD 7900 Series", AMD, 64, false}, "rgcn5-unknown-linux"},
        {{"NVIDIA L4", NVIDIA, 32, true}, "ampere-unknown-linux"},
        {{"NVIDIA GeForce GTX 970", NVIDIA, 32, false}, "pascal-unknown-linux"},
        {{"Intel(R) Arc(tm) B580", INTEL, 16, true}, "arc-unknown-linux"},
        {{"Intel(R) UHD Graphics 770", INTEL, 8, false}, "xe-unknown-linux"},
        {{"Apple M3", LAMNA_VENDOR_APPLE, 32}, "m1-unknown-macos"},
    };
    expect(rows, LAMNA_COUNT(rows));
}

TEST(a_name_gives_sharks_chip) {
    static const char *const rows[][2] = {
        {"AMD Radeon RX 6700 XT", "gfx1031"}, {"AMD Radeon RX 6800", "gfx1030"},
        {"AMD Radeon RX 6900 XT", "gfx1030"}, {"Radeon RX 7900 XTX", "gfx1100"},
        {"AMD Instinct MI300X", "gfx942"},    {"AMD Instinct MI300A", "gfx940"},
        {"AMD Instinct MI210", "gfx90a"},     {"AMD Instinct MI250X/MI250", "gfx90a"},
        {"AMD Instinct MI100", "gfx908"},     {"AMD Instinct MI50/MI60", "gfx906"},
        {"AMD Radeon 780M", "gfx1103"},
    };
    for (size_t i = 0; i < LAMNA_COUNT(rows); i++)
        assert_string_equal(lamna_card_chip(rows[i][0]), rows[i][1]);
    assert_null(lamna_card_chip("AMD Radeon Graphics"));
}

TEST(each_chip_has_its_waves_and_its_matrix_unit) {
    static const struct {
        const char *name;
        int subgroup;
        bool matrix, is_unknown;
    } rows[] = {
        {"gfx803", 64},        {"gfx906", 64},       {"gfx90c", 64},
        {"gfx908", 64, true},  {"gfx940", 64, true}, {"gfx90a:sramecc+:xnack-", 64, true},
        {"gfx1010", 32},       {"gfx1035", 32},      {"gfx1103", 32, true},
        {"gfx1151", 32, true}, {"gfx1201", 32},      {"gfx1300", 32, false, true},
    };
    for (size_t i = 0; i < LAMNA_COUNT(rows); i++) {
        lamna_card card;
        lamna_error err;
        assert_ok(lamna_card_parse(rows[i].name, &card, &err), &err);
        const lamna_target target = lamna_card_target(&card);
        assert_int_equal(target.dialect, LAMNA_DIALECT_HIP);
        assert_int_equal(strlen(target.name), strcspn(rows[i].name, ":"));
        assert_int_equal(target.subgroup, rows[i].subgroup);
        assert_int_equal(target.matrix.m, rows[i].matrix ? 16 : 0);
        assert_int_equal(card.is_unknown, rows[i].is_unknown);
    }
}

TEST(what_is_no_target_is_refused) {
    static const char *const wrong[] = {"gfx",
                                        "gfx1100 -o x",
                                        "rdna9-1-linux",
                                        "sm_",
                                        "-",
                                        "rdna3-\n",
                                        "rdna3-a-name-that-is-far-longer-than-any-cards-linux"};
    lamna_card card;
    lamna_error err;
    for (size_t i = 0; i < LAMNA_COUNT(wrong); i++)
        assert_refused(lamna_card_parse(wrong[i], &card, &err), &err, LAMNA_INVALID, "gfx1100");
    assert_refused(lamna_card_parse("sm_61", &card, &err), &err, LAMNA_INVALID, "Vulkan");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_gives_sharks_vulkan_target),
        cmocka_unit_test(the_drivers_report_outweighs_the_name),
        cmocka_unit_test(a_name_gives_sharks_chip),
        cmocka_unit_test(each_chip_has_its_waves_and_its_matrix_unit),
        cmocka_unit_test(what_is_no_target_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
