/* How portable kernels reach their operands, whatever their strides and storage types.
 *
 * The host lists the operands in OPERANDS, and for one called X defines
 *   X_TYPE        its storage: f16, f32, i32, i64, u8 or b8
 *   X_D0 to X_D5  its dimensions, and X_S0 to X_S5 its strides: 0 for a dimension of 1
 *   X_LANE        the stride between lanes: the values that one LOAD or STORE moves
 *   X_RUN         how many lanes one aligned access can move
 *   X_PADDED      for an output, 1 if a last run that is not full may be written whole.
 * A LOAD or STORE of `count` lanes must start at a lane that is a multiple of `count`. All of these
 * are constants, so the tests and loops below leave no trace in the compiled kernel. */

typedef ushort f16;
typedef float f32;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef uchar b8;

/* What arithmetic is done in. */
#ifdef ON_INTEGERS
typedef long number;
#else
typedef float number;
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define FLOAT_INFINITY as_float(0x7f800000u)
#define PARTLY_UNROLL _Pragma("unroll 8")
#define EACH(i, count) \
    UNROLL             \
    for (int i = 0; i < (count); i++)

/* A kernel is `KERNEL run(PARAMETERS)`. It starts with BEGIN, and reads nothing but constants until
 * AWAIT_INPUTS. A function that needs the operands takes CONTEXT, and is given IN_CONTEXT. */
#define PARAMETERS STEP_PARAMETERS OPERANDS(KERNEL_PARAMETER)
#define BEGIN()            \
    START_STEP();          \
    OPERANDS(OPEN_OPERAND) \
    bool poisoned = false
#define AWAIT_INPUTS() \
    WAIT_FOR_INPUTS(); \
    poisoned = GUARDS_OUTPUT && HAS_OVERFLOWED()
#define AS_PARAMETER(type, name) , GLOBAL type *name
#define AS_ARGUMENT(type, name) , name
#define CONTEXT GLOBAL int *overflow, int step, bool poisoned OPERANDS(AS_PARAMETER)
#define IN_CONTEXT overflow, step, poisoned OPERANDS(AS_ARGUMENT)

/* Coordinates in a tensor. For a walk called W the host defines W_COUNT, and W_AT(i), which
 * initialises the position of item i. Items past the count wrap around, so any item can be read. */
typedef struct {
    int at[6];
} position;

#define OFFSET(X, p)                                                                     \
    ((p).at[0] * X##_S0 + (p).at[1] * X##_S1 + (p).at[2] * X##_S2 + (p).at[3] * X##_S3 + \
     (p).at[4] * X##_S4 + (p).at[5] * X##_S5)
#define OFFSET_NCHW(X, n, c, h, w) ((n)*X##_S0 + (c)*X##_S1 + (h)*X##_S2 + (w)*X##_S3)

/* How many of the `count` lanes from `first` on lie before `end`. */
FUNCTION int lanes_before(int end, int first, int count) {
    return end % count == 0 ? count : LESSER(count, end - first);
}

FUNCTION bool is_within(int index, int size) {
    return (uint)index < (uint)size;
}

/* One access of 2, 4, 8 or 16 bytes. Unless `is_wanted`, the words are all `fill`. */
FUNCTION void read_words(uint *words, GLOBAL const void *from, int bytes, bool is_wanted,
                         uint fill) {
    uint4 all;
    all.x = all.y = all.z = all.w = fill;
    if (is_wanted && bytes == 16) {
        all = *(GLOBAL const uint4 *)from;
    } else if (is_wanted && bytes == 8) {
        uint2 pair = *(GLOBAL const uint2 *)from;
        all.x = pair.x;
        all.y = pair.y;
    } else if (is_wanted) {
        all.x = bytes == 4 ? *(GLOBAL const uint *)from : *(GLOBAL const ushort *)from;
    }
    words[0] = all.x;
    words[1] = all.y;
    words[2] = all.z;
    words[3] = all.w;
}

FUNCTION void write_words(GLOBAL void *to, const uint *words, int bytes) {
    if (bytes == 16) {
        uint4 all;
        all.x = words[0];
        all.y = words[1];
        all.z = words[2];
        all.w = words[3];
        *(GLOBAL uint4 *)to = all;
    } else if (bytes == 8) {
        uint2 pair;
        pair.x = words[0];
        pair.y = words[1];
        *(GLOBAL uint2 *)to = pair;
    } else if (bytes == 4) {
        *(GLOBAL uint *)to = words[0];
    } else {
        *(GLOBAL ushort *)to = (ushort)words[0];
    }
}

/* For each storage type, read_ moves a run of lanes or gives zeros, and write_ moves one and
 * returns whether it overflowed FP16. */
FUNCTION void read_f32(number *values, GLOBAL const f32 *from, int run, bool is_wanted) {
    uint words[4];
    read_words(words, from, 4 * run, is_wanted, 0);
    EACH (i, run)
        values[i] = (number)as_float(words[i]);
}

FUNCTION void read_f16(number *values, GLOBAL const f16 *from, int run, bool is_wanted) {
    uint words[4];
    float wide[8];
    read_words(words, from, 2 * run, is_wanted, 0);
    EACH (i, CEIL_DIV(run, 2))
        unpack_halves(words[i], wide + 2 * i);
    EACH (i, run)
        values[i] = (number)wide[i];
}

FUNCTION bool write_f32(GLOBAL f32 *to, const number *values, int run, bool poisoned) {
    uint words[4];
    EACH (i, run)
        words[i] = poisoned ? 0x7fc00000u : as_uint((float)values[i]);
    write_words(to, words, 4 * run);
    return false;
}

FUNCTION bool write_f16(GLOBAL f16 *to, const number *values, int run, bool poisoned) {
    uint words[4], carries = 0;
    EACH (i, CEIL_DIV(run, 2)) {
        words[i] = pack_halves((float)values[2 * i], run > 1 ? (float)values[2 * i + 1] : 0.0f);
        carries |= (words[i] & 0x7c007c00u) + 0x04000400u; /* out of an exponent of all ones */
    }
    write_words(to, words, 2 * run);
    return (carries & 0x80008000u) != 0;
}

#define LARGEST_LONG 0x7fffffffffffffffL

/* Rounds towards zero and saturates. NaN gives 0. */
FUNCTION long to_long(number value) {
#ifndef ON_INTEGERS
    if (!(fabs(value) < (float)LARGEST_LONG))
        return value > 0.0f ? LARGEST_LONG : value < 0.0f ? -LARGEST_LONG - 1 : 0;
#endif
    return (long)value;
}

/* A narrower integer keeps the low bits. */
#define INTEGER_STORAGE(type, stored)                                                             \
    FUNCTION void read_##type(number *values, GLOBAL const type *from, int run, bool is_wanted) { \
        values[0] = is_wanted ? (number)*from : 0;                                                \
    }                                                                                             \
    FUNCTION bool write_##type(GLOBAL type *to, const number *values, int run, bool poisoned) {   \
        *to = (type)(stored);                                                                     \
        return false;                                                                             \
    }
INTEGER_STORAGE(i64, to_long(values[0]))
INTEGER_STORAGE(i32, to_long(values[0]))
INTEGER_STORAGE(u8, to_long(values[0]))
INTEGER_STORAGE(b8, values[0] != 0)

#define READ(type, values, from, run, is_wanted) JOIN(read_, type)(values, from, run, is_wanted)
#define WRITE(type, to, values, run, poisoned) JOIN(write_, type)(to, values, run, poisoned)

/* The longest run that divides `count`. */
#define RUN_OF(X_RUN, count) LESSER(X_RUN, (count) & -(count))

/* Reads `count` lanes, of which the first `valid` exist. With none valid all are 0; otherwise those
 * past `valid` may hold anything. */
#define LOAD(values, X, offset, count, valid)                                         \
    do {                                                                              \
        const int run_ = RUN_OF(X##_RUN, count), start_ = (offset), valid_ = (valid); \
        EACH (i_, (count) / run_) {                                                   \
            GLOBAL const X##_TYPE *from_ = X + start_ + i_ * run_ * X##_LANE;         \
            const bool is_wanted_ = i_ * run_ < valid_;                               \
            READ(X##_TYPE, (values) + i_ * run_, from_, run_, is_wanted_);            \
        }                                                                             \
    } while (0)

/* Writes the first `valid` of `count` lanes, and reports an FP16 overflow. */
#define STORE(Y, offset, values, count, valid)                                        \
    do {                                                                              \
        const int run_ = RUN_OF(Y##_RUN, count), start_ = (offset), valid_ = (valid); \
        number kept_[count];                                                          \
        bool overflowed_ = false;                                                     \
        EACH (i_, count)                                                              \
            kept_[i_] = !Y##_PADDED || i_ < valid_ ? (values)[i_] : 0;                \
        EACH (i_, count) {                                                            \
            const int first_ = i_ - i_ % run_;                                        \
            const bool whole_ = first_ + (Y##_PADDED ? 1 : run_) <= valid_;           \
            GLOBAL Y##_TYPE *to_ = Y + start_ + i_ * Y##_LANE;                        \
            if (whole_ && i_ == first_)                                               \
                overflowed_ |= WRITE(Y##_TYPE, to_, kept_ + i_, run_, poisoned);      \
            else if (!whole_ && i_ < valid_)                                          \
                overflowed_ |= WRITE(Y##_TYPE, to_, kept_ + i_, 1, poisoned);         \
        }                                                                             \
        if (overflowed_)                                                              \
            REPORT_OVERFLOW();                                                        \
    } while (0)
