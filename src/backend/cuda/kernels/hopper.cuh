/* Hopper's asynchronous parts: barriers in shared memory, the copy engine, clusters, and the matrix
 * product of a warpgroup. Shared memory is named by 32-bit addresses throughout. */

#include "mma.cuh"

struct alignas(64) TensorMap {
    ulong opaque[16];
};

FUNCTION void barrier_init(uint barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

FUNCTION void barrier_arrive(uint barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives, and keeps the phase open until `bytes` have landed. */
FUNCTION void barrier_expect(uint barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

#define BARRIER_WAIT(order)                                                            \
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity" order             \
                 ".shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(barrier), \
                 "r"(parity)                                                           \
                 : "memory")

FUNCTION void barrier_wait(uint barrier, uint parity) {
    BARRIER_WAIT("");
}

/* For data that other groups of the cluster sent. */
FUNCTION void barrier_wait_for_cluster(uint barrier, uint parity) {
    BARRIER_WAIT(".acquire.cluster");
}

/* Makes new barriers visible to the group, or to its whole cluster. */
template <bool CLUSTER> FUNCTION void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    if (CLUSTER)
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    else
        __syncthreads();
}

/* True in one lane of the warp. */
FUNCTION bool is_elected() {
    uint elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

/* A position in a circle of STAGES buffers. At `barriers`, each has a full and an empty barrier. */
template <int STAGES> struct Ring {
    static constexpr int BARRIER_BYTES = 16 * STAGES;
    uint barriers, stage = 0, parity = 0;

    FUNCTION uint full() const {
        return barriers + 16 * stage;
    }

    FUNCTION uint empty() const {
        return full() + 8;
    }

    FUNCTION void seek(uint position) {
        stage = position % STAGES;
        parity = position / STAGES % 2;
    }

    FUNCTION void advance() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }

    /* The filler's side, for a whole warp: waits for the readers, then has one lane start a copy
     * that completes the barrier it is given. A lone lane running the whole loop would be several
     * times slower, since the copy engine's operands are in registers that the warp shares. */
    template <typename Copy> FUNCTION void fill(int bytes, Copy copy) {
        barrier_wait(empty(), parity ^ 1);
        if (is_elected()) {
            barrier_expect(full(), bytes);
            copy(full());
        }
        advance();
    }
};

#define BULK_COPY ".shared::cluster.global.mbarrier::complete_tx::bytes"

FUNCTION void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

FUNCTION void copy_bytes(uint to, uint barrier, const void *from, int bytes) {
    asm volatile("cp.async.bulk" BULK_COPY " [%0], [%2], %3, [%1];" ::"r"(to), "r"(barrier),
                 "l"(from), "r"(bytes)
                 : "memory");
}

/* The map's box, from this corner. What lies outside the tensor becomes zeros. */
FUNCTION void copy_box(uint to, uint barrier, const TensorMap &map, int channel, int x, int y,
                       int image) {
    asm volatile("cp.async.bulk.tensor.4d" BULK_COPY " [%0], [%2, {%3,%4,%5,%6}], [%1];" ::"r"(to),
                 "r"(barrier), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image)
                 : "memory");
}

/* A run of pixels that starts here and wraps over rows and images, each moved by one tap. */
FUNCTION void copy_run(uint to, uint barrier, const TensorMap &map, int channel, int x, int y,
                       int image, ushort across, ushort down) {
    asm volatile("cp.async.bulk.tensor.4d.im2col" BULK_COPY
                 " [%0], [%2, {%3,%4,%5,%6}], [%1], {%7,%8};" ::"r"(to),
                 "r"(barrier), "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(across),
                 "h"(down)
                 : "memory");
}

/* The same place in another group of the cluster. */
FUNCTION uint address_in(uint rank, uint address) {
    uint mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

FUNCTION void send_floats(uint to, uint barrier, const float *four) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                 "{%2,%3,%4,%5}, [%1];" ::"r"(to),
                 "r"(barrier), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
                 : "memory");
}

/* Where the copy engine puts what would lie at `address`, in a matrix of such rows. */
template <int ROW_BYTES> FUNCTION uint swizzled(uint address) {
    return address ^ (address / 8 & (ROW_BYTES - 16));
}

/* A swizzled matrix in shared memory, whose rows hold ROW_BYTES of K and come in groups of eight.
 * The swizzle is a function of the address alone, so a matrix may start at any row. */
template <int ROW_BYTES, int GROUP_BYTES> struct SharedMatrix {
    uint start; /* in units of 16 bytes */

    static FUNCTION SharedMatrix at(uint address) {
        return {(address & 0x3ffff) / 16};
    }

    /* Multiplies in units of 16 bytes, which spares a shift in a hot loop. */
    FUNCTION SharedMatrix plus(uint count, uint bytes_each) const {
        return {start + count * (bytes_each / 16)};
    }

    FUNCTION ulong descriptor(uint offset_bytes) const {
        constexpr ulong SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
        return SWIZZLE << 62 | ulong(GROUP_BYTES / 16) << 32 | (start + offset_bytes / 16);
    }
};

/* The host spells out what depends on a product's width: PRODUCT_SHAPE, PRODUCT_SUMS, and the names
 * of the sums and of the operands after them. */
#define START_PRODUCT(rows, transposes, ...)                                                      \
    asm volatile("{.reg .pred add; setp.ne.b32 add, " OPERAND_0 ", 0; "                           \
                 "wgmma.mma_async.sync.aligned." PRODUCT_SHAPE ".f32.f16.f16 {" PRODUCT_SUM_NAMES \
                 "}, " rows ", " OPERAND_1 ", add, 1, 1, " transposes ";}"                        \
                 : PRODUCT_SUMS                                                                   \
                 : "r"(accumulate), "l"(columns), __VA_ARGS__)

/* Starts a product of 64 rows, over 16 values of K. The columns are in shared memory, and the rows
 * there too or in registers, which must not change until it is over. */
FUNCTION void start_product(float *sums, ulong rows, ulong columns, int accumulate) {
    START_PRODUCT(OPERAND_2, "0, 0", "l"(rows));
}

FUNCTION void start_product(float *sums, const Halves<8> &rows, ulong columns, int accumulate) {
    START_PRODUCT("{" OPERAND_2 "," OPERAND_3 "," OPERAND_4 "," OPERAND_5 "}", "0", "r"(rows.at[0]),
                  "r"(rows.at[1]), "r"(rows.at[2]), "r"(rows.at[3]));
}

FUNCTION void open_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Closes a batch of products. */
FUNCTION void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits for all but the newest IN_FLIGHT batches. */
template <int IN_FLIGHT> FUNCTION void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(IN_FLIGHT) : "memory");
}

/* Stops the compiler from reading sums before the wait that precedes this. */
template <int COUNT> FUNCTION void take_sums(float (&sums)[COUNT]) {
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        asm volatile("" : "+f"(sums[i])::"memory");
    }
}
