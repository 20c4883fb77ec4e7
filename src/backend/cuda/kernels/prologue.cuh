/* What a 1x1 convolution may do to its input on the way into the products, in halves:
 *   PROLOGUE_AFFINE  a scale and a shift per channel, then perhaps a ReLU, as in DenseNet
 *   PROLOGUE_GATE    a scale per image and channel, as in a squeeze-and-excite block
 * `terms` are the scales. An affine's shifts follow them; a gate's images are GATE_PITCH apart. */
#include "epilogue.cuh"

enum {
    PROLOGUE_NONE,
    PROLOGUE_AFFINE,
    PROLOGUE_GATE
};

struct Prologue {
    const ushort *terms;
    int *overflow, step;

    /* Rows past the last image or channel are zeros, and may use any terms. */
    FUNCTION const ushort *terms_of(int image, int channel) const {
        return terms + (PROLOGUE == PROLOGUE_GATE ? min(image, BATCH - 1) * GATE_PITCH : 0) +
               channel;
    }

    /* Has a warp pull the terms of two images into L1 at once, while its first inputs are on their
     * way too. Otherwise each step of K would wait for its own. */
    FUNCTION void warm(int first_image, int last_image) const {
        constexpr int COUNT = PROLOGUE == PROLOGUE_AFFINE ? 2 * IN_C : IN_C, SECTOR = 16;
        Pin pin;
        UNROLL
        for (int i = 0; PROLOGUE && i < ceil_div(COUNT, 32 * SECTOR); i++) {
            int place = min((32 * i + lane_index()) * SECTOR, COUNT - 2);
            pin.add(load<uint>(terms_of(first_image, place)));
            pin.add(load<uint>(terms_of(last_image, place)));
        }
        pin.hold(overflow, step);
    }

    template <int V>
    FUNCTION Halves<V> apply(Halves<V> x, int image, int channel, Narrower &narrower) const {
        const ushort *from = terms_of(image, min(channel, IN_C - V));
        const auto scale = load<Halves<V>>(from);
        const auto shift = PROLOGUE == PROLOGUE_AFFINE ? load<Halves<V>>(from + IN_C) : Halves<V>{};
        UNROLL
        for (int i = 0; i < V / 2; i++) {
            if constexpr (PROLOGUE_RELU)
                asm("fma.rn.relu.f16x2 %0, %0, %1, %2;"
                    : "+r"(x.at[i])
                    : "r"(scale.at[i]), "r"(shift.at[i]));
            else
                asm("fma.rn.f16x2 %0, %0, %1, %2;"
                    : "+r"(x.at[i])
                    : "r"(scale.at[i]), "r"(shift.at[i]));
            narrower.check(x.at[i]);
        }
        return x;
    }
};

#define BEGIN_PROLOGUE()                                   \
    Prologue {                                             \
        static_cast<const ushort *>(extra), overflow, step \
    }
