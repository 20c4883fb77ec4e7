/* Blocks that live at once never overlap, and the arena is at most a quarter above their peak. */
#include "plan/packing.h"

#include "base/random.h"
#include "support/expect.h"

#include <stdlib.h>

static bool collide(const kiln_block *a, const kiln_block *b) {
    return a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->bytes &&
           b->offset < a->offset + a->bytes;
}

/* Block i starts at time i. */
static kiln_packing pack_and_check(kiln_block *blocks, int count) {
    kiln_packing packing;
    KILN_EXPECT_OK(kiln_pack_blocks(blocks, count, &packing));
    int collisions = 0;
    for (int i = 0; i < count; i++) {
        assert_true(blocks[i].offset + blocks[i].bytes <= packing.bytes);
        for (int k = i + 1; k < count && k <= blocks[i].last; k++)
            collisions += collide(&blocks[i], &blocks[k]);
    }
    assert_int_equal(collisions, 0);
    assert_in_range(packing.bytes, packing.peak_bytes, packing.peak_bytes * 5 / 4);
    return packing;
}

/* Mostly a chain, with a skip connection now and then. */
static void pack_network(uint32_t seed, int count, int longest_skip) {
    kiln_block *blocks = calloc(count, sizeof *blocks);
    assert_non_null(blocks);
    for (int i = 0; i < count; i++) {
        uint32_t bits = kiln_random_bits(seed, i);
        int life = bits % 4 ? 1 : 1 + (int)(bits >> 16) % longest_skip;
        size_t channels = 1 + (bits >> 2) % 7, pixels = (size_t)1 << (bits >> 8) % 5;
        blocks[i] = (kiln_block){channels * pixels, i, i + life};
    }
    pack_and_check(blocks, count);
    free(blocks);
}

static void test_nothing(void **state) {
    (void)state;
    assert_int_equal(pack_and_check(NULL, 0).bytes, 0);
}

static void test_growing_chain_reaches_the_peak(void **state) {
    (void)state;
    kiln_block blocks[] = {{1, 0, 1}, {2, 1, 2}, {3, 2, 3}, {4, 3, 4}, {5, 4, 5}};
    kiln_packing packing = pack_and_check(blocks, KILN_COUNT_OF(blocks));
    assert_int_equal(packing.peak_bytes, 9);
    assert_int_equal(packing.bytes, 9);
}

static void test_random_networks(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < 300; seed++)
        pack_network(seed, 3 + (int)seed % 100, 1 + (int)seed % 23);
}

static void test_deep_network(void **state) {
    (void)state;
    pack_network(1, 10000, 8);
}

static void test_wide_network(void **state) {
    (void)state;
    pack_network(2, 10000, 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nothing),
        cmocka_unit_test(test_growing_chain_reaches_the_peak),
        cmocka_unit_test(test_random_networks),
        cmocka_unit_test(test_deep_network),
        cmocka_unit_test(test_wide_network),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
