/* The best packing is NP-hard to find, but two heuristics nearly always reach the peak. A sweep
 * through time acts as an allocator would. If that leaves waste, blocks are placed by priority,
 * largest first, and those that end up too high gain priority for the next round. */
#include "plan/packing.h"

#include "base/arena.h"
#include "base/random.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_ROUNDS = 200,
    /* The rounds together look at no more blocks and pairs of neighbours than this. */
    WORK_BUDGET = 4 * 1000 * 1000,
    /* Waste below this fraction of the peak is not worth another round. */
    TOLERATED_WASTE_DIVISOR = 50,
};

typedef struct range {
    size_t start, end;
} range;

/* A block's birth or death. A death sorts before the births of the next time. */
typedef struct event {
    int64_t key;
    int block;
} event;

typedef struct packer {
    kiln_arena arena;
    kiln_block *blocks;
    int count;
    event *events;      /* 2 * count, in order */
    range *ranges;      /* room for count + 1 */
    int64_t pair_count; /* of blocks that are alive together */
    kiln_packing result;
} packer;

static bool is_birth(const event *e) {
    return e->key % 2 == 0;
}

static int compare_events(const void *left, const void *right) {
    const event *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->block - b->block;
}

static void order_events(packer *p) {
    for (int i = 0; i < p->count; i++) {
        p->events[2 * i] = (event){2 * (int64_t)p->blocks[i].first, i};
        p->events[2 * i + 1] = (event){2 * (int64_t)p->blocks[i].last + 1, i};
    }
    qsort(p->events, 2 * (size_t)p->count, sizeof *p->events, compare_events);
    size_t live_bytes = 0;
    for (int i = 0, live_count = 0; i < 2 * p->count; i++) {
        size_t bytes = p->blocks[p->events[i].block].bytes;
        if (is_birth(&p->events[i])) {
            p->pair_count += live_count++;
            live_bytes += bytes;
        } else {
            live_count--;
            live_bytes -= bytes;
        }
        if (live_bytes > p->result.peak_bytes)
            p->result.peak_bytes = live_bytes;
    }
}

/* ---- The sweep ---- */

/* The free ranges, in order. The last one has no end. */
typedef struct gaps {
    range *items;
    int count;
} gaps;

static void remove_gap(gaps *free_space, int index) {
    free_space->count--;
    memmove(&free_space->items[index], &free_space->items[index + 1],
            (free_space->count - index) * sizeof(range));
}

static size_t take_gap(gaps *free_space, size_t bytes) {
    int index = 0;
    while (free_space->items[index].end - free_space->items[index].start < bytes)
        index++;
    range *gap = &free_space->items[index];
    size_t offset = gap->start;
    gap->start += bytes;
    if (gap->start == gap->end)
        remove_gap(free_space, index);
    return offset;
}

static void return_gap(gaps *free_space, range freed) {
    range *items = free_space->items;
    int index = 0;
    while (items[index].start < freed.end)
        index++;
    if (items[index].start == freed.end) {
        items[index].start = freed.start;
    } else {
        memmove(&items[index + 1], &items[index], (free_space->count++ - index) * sizeof(range));
        items[index] = freed;
    }
    if (index > 0 && items[index - 1].end == freed.start) {
        items[index - 1].end = items[index].end;
        remove_gap(free_space, index);
    }
}

static void sweep(packer *p) {
    gaps free_space = {p->ranges, 1};
    free_space.items[0] = (range){0, SIZE_MAX};
    for (int i = 0; i < 2 * p->count; i++) {
        kiln_block *block = &p->blocks[p->events[i].block];
        if (is_birth(&p->events[i]))
            block->offset = take_gap(&free_space, block->bytes);
        else
            return_gap(&free_space, (range){block->offset, block->offset + block->bytes});
        if (block->offset + block->bytes > p->result.bytes)
            p->result.bytes = block->offset + block->bytes;
    }
}

/* ---- Rounds by priority ---- */

typedef struct candidate {
    int block;
    double priority;
    KILN_LIST(const struct candidate *) neighbours; /* those alive together with it */
    range place;                                    /* empty until it is placed in this round */
} candidate;

static kiln_status find_neighbours(packer *p, candidate *candidates, candidate **live) {
    int live_count = 0;
    for (int i = 0; i < 2 * p->count; i++) {
        if (!is_birth(&p->events[i]))
            continue;
        candidate *born = &candidates[p->events[i].block];
        int kept = 0;
        for (int j = 0; j < live_count; j++) {
            if (p->blocks[live[j]->block].last < p->blocks[born->block].first)
                continue;
            KILN_TRY(KILN_APPEND(&p->arena, born->neighbours, live[j]));
            KILN_TRY(KILN_APPEND(&p->arena, live[j]->neighbours, born));
            live[kept++] = live[j];
        }
        live[kept] = born;
        live_count = kept + 1;
    }
    return NULL;
}

static int compare_priorities(const void *left, const void *right) {
    const candidate *a = *(candidate *const *)left, *b = *(candidate *const *)right;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return a->block - b->block;
}

static int compare_starts(const void *left, const void *right) {
    const range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static range lowest_place(const packer *p, const candidate *c) {
    int taken = 0;
    for (int i = 0; i < c->neighbours.count; i++)
        if (c->neighbours.items[i]->place.end)
            p->ranges[taken++] = c->neighbours.items[i]->place;
    qsort(p->ranges, taken, sizeof *p->ranges, compare_starts);
    size_t bytes = p->blocks[c->block].bytes, offset = 0;
    for (int i = 0; i < taken && p->ranges[i].start < offset + bytes; i++)
        if (p->ranges[i].end > offset)
            offset = p->ranges[i].end;
    return (range){offset, offset + bytes};
}

static size_t goal_bytes(const packer *p) {
    return p->result.peak_bytes + p->result.peak_bytes / TOLERATED_WASTE_DIVISOR;
}

static void run_round(packer *p, candidate **order, int round) {
    qsort(order, p->count, sizeof *order, compare_priorities);
    for (int i = 0; i < p->count; i++)
        order[i]->place = (range){0};
    size_t top = 0;
    for (int i = 0; i < p->count; i++) {
        candidate *c = order[i];
        c->place = lowest_place(p, c);
        if (c->place.end > top)
            top = c->place.end;
        /* An uneven gain keeps two blocks from trading places for ever. */
        if (c->place.end > goal_bytes(p))
            c->priority *= 1.1 + kiln_random_bits(round, c->block) * 0x1p-32;
    }
    if (top >= p->result.bytes)
        return;
    p->result.bytes = top;
    for (int i = 0; i < p->count; i++)
        p->blocks[order[i]->block].offset = order[i]->place.start;
}

static kiln_status improve(packer *p) {
    int64_t rounds = WORK_BUDGET / (p->count + 2 * p->pair_count);
    if (rounds == 0)
        return NULL;
    candidate *candidates = KILN_NEW(&p->arena, candidate, p->count);
    candidate **order = KILN_NEW(&p->arena, candidate *, p->count);
    if (!candidates || !order)
        return kiln_no_memory();
    for (int i = 0; i < p->count; i++)
        candidates[i] = (candidate){.block = i, .priority = (double)p->blocks[i].bytes};
    KILN_TRY(find_neighbours(p, candidates, order));
    for (int i = 0; i < p->count; i++)
        order[i] = &candidates[i];
    for (int round = 0; round < rounds && round < MAX_ROUNDS && p->result.bytes > goal_bytes(p);
         round++)
        run_round(p, order, round);
    return NULL;
}

kiln_status kiln_pack_blocks(kiln_block *blocks, int count, kiln_packing *out_packing) {
    packer p = {.blocks = blocks, .count = count};
    p.events = KILN_NEW(&p.arena, event, 2 * (size_t)count);
    p.ranges = KILN_NEW(&p.arena, range, (size_t)count + 1);
    kiln_status status = NULL;
    if (p.events && p.ranges) {
        order_events(&p);
        sweep(&p);
        if (p.result.bytes > goal_bytes(&p))
            status = improve(&p);
    } else {
        status = kiln_no_memory();
    }
    kiln_arena_free(&p.arena);
    *out_packing = p.result;
    return status;
}
