/* Puts tasks in waves: runs of steps that need nothing from each other, and so may share the
 * device. Each task joins the earliest wave that follows all its inputs and has room. */
#include "backend/gpu/lower.h"

#include <stdlib.h>

typedef struct waves {
    int *task_of_node; /* by node index; -1 for views */
    int *ready;        /* by tensor id: the first wave that may read it */
    int *sizes;        /* by wave */
    int *next_open;    /* by wave: none before this one, from here on, has room */
} waves;

static int first_with_room(const waves *w, int wave, int width) {
    int open = wave;
    while (w->sizes[open] == width)
        open = (int)kiln_max(open + 1, w->next_open[open]);
    w->next_open[wave] = open;
    return open;
}

static int earliest_wave(const waves *w, const kiln_node *node) {
    int wave = 0;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot])
            wave = (int)kiln_max(wave, w->ready[node->inputs[slot]->id]);
    return wave;
}

static bool reads_result(const kiln_node *node, const kiln_node *earlier) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] == earlier->outputs[0])
            return true;
    return false;
}

/* A task's place in the graph's order: the first of its nodes whose result leaves it. All its
 * inputs come before that node, and all its readers after. */
static const kiln_node *anchor_of(const kiln_gpu_task *task) {
    int i = 0;
    while (i + 1 < task->nodes.count &&
           reads_result(task->nodes.items[i + 1], task->nodes.items[i]))
        i++;
    return task->nodes.items[i];
}

static void place_tasks(const waves *w, kiln_gpu_lowered *lowered, int width) {
    const kiln_graph *graph = lowered->plan->graph;
    for (int i = 0; i < graph->nodes.count; i++) {
        const kiln_node *node = graph->nodes.items[i];
        kiln_gpu_task *task =
            w->task_of_node[i] < 0 ? NULL : &lowered->tasks.items[w->task_of_node[i]];
        if (task && anchor_of(task) == node) {
            for (int j = 0; j < task->nodes.count; j++)
                task->wave = (int)kiln_max(task->wave, earliest_wave(w, task->nodes.items[j]));
            task->wave = first_with_room(w, task->wave, width);
            w->sizes[task->wave]++;
        }
        for (int slot = 0; slot < node->output_count; slot++)
            w->ready[node->outputs[slot]->id] =
                task && anchor_of(task)->index <= i ? task->wave + 1 : earliest_wave(w, node);
    }
}

static int compare_tasks(const void *a, const void *b) {
    const kiln_gpu_task *left = a, *right = b;
    return left->wave != right->wave ? left->wave - right->wave
                                     : anchor_of(left)->index - anchor_of(right)->index;
}

kiln_status kiln_gpu_form_waves(kiln_gpu_lowered *lowered, int width) {
    kiln_graph *graph = lowered->plan->graph;
    int count = lowered->tasks.count;
    if (count == 0)
        return NULL;
    if (width <= 1) {
        qsort(lowered->tasks.items, count, sizeof *lowered->tasks.items, compare_tasks);
        for (int i = 0; i < count; i++)
            lowered->tasks.items[i].wave = i;
        return NULL;
    }
    waves w = {KILN_NEW(&graph->arena, int, graph->nodes.count),
               KILN_NEW(&graph->arena, int, graph->tensors.count),
               KILN_NEW(&graph->arena, int, count + 1), KILN_NEW(&graph->arena, int, count + 1)};
    if (!w.task_of_node || !w.ready || !w.sizes || !w.next_open)
        return kiln_no_memory();
    for (int i = 0; i < graph->nodes.count; i++)
        w.task_of_node[i] = -1;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < lowered->tasks.items[i].nodes.count; j++)
            w.task_of_node[lowered->tasks.items[i].nodes.items[j]->index] = i;
    place_tasks(&w, lowered, width);
    qsort(lowered->tasks.items, count, sizeof *lowered->tasks.items, compare_tasks);
    return NULL;
}
