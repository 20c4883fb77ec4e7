/* What the parts of the ONNX importer share. Failures are kept by the builder, and the functions
 * that return a tensor then give its placeholder. */
#ifndef KILN_IMPORT_ONNX_ONNX_H
#define KILN_IMPORT_ONNX_ONNX_H

#include "graph/element.h"
#include "import/compose.h"
#include "import/format.h"

#include <inttypes.h>
#include <onnx_model.pb-c.h>

typedef struct kiln_onnx {
    const kiln_import_job *job;
    kiln_builder *b;
    const Kiln__Onnx__Graph *graph;
    int opset;
    kiln_map initializers;    /* Kiln__Onnx__Tensor by name; each is loaded by its first reader */
    kiln_map withheld;        /* by name, the Operation whose output is not supported */
    kiln_map index_summaries; /* see gathering.c */
    kiln_map functions;       /* the model's own; see scopes.c */
    kiln_map branches;        /* decoded so far, and owned; see branches.c */
    int nesting;              /* of the branch that is being converted */
    int node_count, renamed_count; /* so far, in the graph, its calls and its branches */
    size_t copied_bytes;           /* what the calls have come to */
} kiln_onnx;

/* ---- Graphs: the model's own, and branches ---- */

/* What names mean inside a call of a function, or a branch. NULL is the model's own graph. */
typedef struct kiln_onnx_scope kiln_onnx_scope;

/* A node with global names. Its branches still have those of its scope. */
typedef struct kiln_onnx_entry {
    const Kiln__Onnx__Operation *stored;
    const kiln_onnx_scope *scope;
} kiln_onnx_entry;

typedef KILN_LIST(kiln_onnx_entry) kiln_onnx_body;

kiln_status kiln_onnx_add_functions(kiln_onnx *onnx, const Kiln__Onnx__Model *model);
kiln_status kiln_onnx_open_branch(kiln_onnx *onnx, const kiln_onnx_scope *outer_or_null,
                                  const Kiln__Onnx__Graph *branch,
                                  const kiln_onnx_scope **out_scope);
const char *kiln_onnx_global_name(const kiln_onnx_scope *scope, const char *name);
/* Inside a function, counts tensors that a node has become against the limit on its copies. */
kiln_status kiln_onnx_charge_tensors(kiln_onnx *onnx, const kiln_onnx_scope *scope_or_null,
                                     int count);
/* Replaces each call of a function with that function's nodes. */
kiln_status kiln_onnx_list_nodes(kiln_onnx *onnx, const Kiln__Onnx__Graph *graph,
                                 const kiln_onnx_scope *scope_or_null, kiln_onnx_body *out_body);
/* Leaves an order that is right as it is. In a cycle, some node still comes before its input. */
kiln_status kiln_onnx_sort_nodes(kiln_arena *scratch, kiln_onnx_body *body);

/* Records the graph's initializers, lists and sorts its nodes, and checks that all is supported. */
kiln_status kiln_onnx_prepare_graph(kiln_onnx *onnx, const Kiln__Onnx__Graph *graph,
                                    const kiln_onnx_scope *scope_or_null, kiln_onnx_body *out_body);
kiln_status kiln_onnx_convert_nodes(kiln_onnx *onnx, const kiln_onnx_body *body);
/* An initializer's values count as parameters of the first layer that reads them. */
kiln_tensor *kiln_onnx_find_value(kiln_onnx *onnx, const char *name, kiln_layer *reader_or_null);

/* A map's key for an address. NULL without memory. */
static inline const char *kiln_onnx_key_of(const kiln_onnx *onnx, const void *address) {
    return kiln_arena_printf(onnx->job->scratch, "%p", address);
}

/* Records a KILN_UNSUPPORTED failure. */
kiln_tensor *kiln_onnx_refuse(kiln_builder *b, const char *format, ...) KILN_PRINTF(2);

/* ---- Tensors ---- */

/* The type that holds an ONNX element type. Float16 and double are held as float32. */
kiln_dtype kiln_onnx_dtype(kiln_builder *b, int64_t element_type);
kiln_tensor *kiln_onnx_load_tensor(kiln_onnx *onnx, const Kiln__Onnx__Tensor *stored);
kiln_tensor *kiln_onnx_scalar(kiln_builder *b, kiln_dtype dtype, double value);

/* Adds the inputs that have no initializer, with their symbolic dimensions fixed. */
void kiln_onnx_add_inputs(kiln_onnx *onnx);

/* Reads a Python or JSON list, or a dictionary by class number. Other text gives no names. */
kiln_status kiln_onnx_read_class_names(const char *text, kiln_arena *scratch, kiln_graph *graph);

/* ---- Operators ---- */

typedef struct kiln_onnx_operator kiln_onnx_operator;

/* A node that is being converted. */
typedef struct kiln_onnx_node {
    kiln_onnx *onnx;
    kiln_builder *b;
    const Kiln__Onnx__Operation *stored;
    const kiln_onnx_scope *scope;
    const kiln_onnx_operator *op;
    /* Absent inputs are NULL, and can be looked for up to the operator's `max_inputs`. */
    kiln_tensor **inputs, **outputs;
    int input_count, output_count;
} kiln_onnx_node;

#define KILN_ONNX_ANY_INPUTS (-1)

struct kiln_onnx_operator {
    const char *name; /* NULL ends a family */
    /* Returns the first output, and puts any others in node->outputs. */
    kiln_tensor *(*convert)(kiln_onnx_node *node);
    int required_inputs, max_inputs;
    /* All that `convert` honours, with spaces between; "mode=a|b" also limits the values. */
    const char *attributes;
    /* Tells apart the operators of one function. With "kernel_shape", its greatest length. */
    int variant;
    /* Bit i: with input i computed at run time, the operator is listed as not supported. */
    unsigned constant_slots;
};

extern const kiln_onnx_operator kiln_onnx_constants[], kiln_onnx_elementwise[],
    kiln_onnx_gathering[], kiln_onnx_indexing[], kiln_onnx_normalizing[], kiln_onnx_products[],
    kiln_onnx_reshaping[], kiln_onnx_resizing[], kiln_onnx_statistics[], kiln_onnx_windowed[];

/* The converters that have a file of their own. */
kiln_tensor *kiln_onnx_einsum(kiln_onnx_node *node);
kiln_tensor *kiln_onnx_if(kiln_onnx_node *node);

bool kiln_onnx_is_standard_domain(const char *domain);
/* NULL if it is not supported. */
const kiln_onnx_operator *kiln_onnx_find_operator(const Kiln__Onnx__Operation *node);
/* Fails with a list of every operator and attribute that is not supported. */
kiln_status kiln_onnx_check_support(const kiln_onnx *onnx, const kiln_onnx_body *body);
/* Its own name, else its first output's. */
const char *kiln_onnx_node_name(const Kiln__Onnx__Operation *node);

/* ---- A node's attributes and settings ---- */

typedef enum kiln_onnx_attribute_type {
    KILN_ONNX_FLOAT = 1,
    KILN_ONNX_INT,
    KILN_ONNX_STRING,
    KILN_ONNX_TENSOR,
    KILN_ONNX_GRAPH,
    KILN_ONNX_FLOATS,
    KILN_ONNX_INTS,
} kiln_onnx_attribute_type;

/* NULL if absent. One of another type is a failure. */
const Kiln__Onnx__Attribute *kiln_onnx_attribute(kiln_onnx_node *node, const char *name,
                                                 kiln_onnx_attribute_type type);
int64_t kiln_onnx_int(kiln_onnx_node *node, const char *name, int64_t fallback);
float kiln_onnx_float(kiln_onnx_node *node, const char *name, float fallback);
bool kiln_onnx_string_is(kiln_onnx_node *node, const char *name, const char *value);

/* Empty after a failure. */
typedef struct kiln_onnx_list {
    const int64_t *ints; /* one of these two, by the function that read it */
    const float *floats;
    int count;
    bool is_given;
} kiln_onnx_list;

#define KILN_ONNX_NO_SLOT (-1)

/* Later opsets moved many settings from attributes to inputs. These read the attribute `name`, else
 * the input in `slot`, which must not depend on the data. */
kiln_onnx_list kiln_onnx_ints(kiln_onnx_node *node, const char *name, int slot);
kiln_onnx_list kiln_onnx_floats(kiln_onnx_node *node, const char *name, int slot);
/* An input that must be a constant; NULL if it is absent, and after a failure. */
const kiln_tensor *kiln_onnx_constant_input(kiln_onnx_node *node, int slot);
/* Whether a tensor is a constant with one element, and its value if so. */
bool kiln_onnx_is_number(const kiln_tensor *tensor, double *out_value);

/* Out of range it saturates, and the operator's rule refuses it. */
static inline int kiln_onnx_narrow(int64_t value) {
    return (int)kiln_min(kiln_max(value, INT32_MIN), INT32_MAX);
}

/* An axis that may count from the end, as 0 to rank - 1. Gives 0 after a failure. */
int kiln_onnx_axis(kiln_builder *b, int64_t axis, int rank);
/* Bit i stands for axis i. */
unsigned kiln_onnx_axes(kiln_builder *b, kiln_onnx_list axes, int rank);
/* The axes from `first` to the last of x. */
unsigned kiln_onnx_axes_from(const kiln_tensor *x, int first);
/* Fails unless the first input has an axis 1. */
bool kiln_onnx_has_channels(kiln_onnx_node *node);
/* Checks the rank only. */
kiln_shape kiln_onnx_shape(kiln_builder *b, kiln_onnx_list dims);
/* Whether the file names this output. */
bool kiln_onnx_wants_output(const kiln_onnx_node *node, int index);

/* ---- Formulas that several families use ---- */

/* x op `number`, in x's type. */
kiln_tensor *kiln_onnx_with_number(kiln_builder *b, kiln_tensor *x, kiln_binary_kind kind,
                                   double number);
/* Removes axes of size 1. */
kiln_tensor *kiln_onnx_drop_axes(kiln_builder *b, kiln_tensor *x, unsigned axes);
/* A negative amount crops. */
kiln_tensor *kiln_onnx_pad(kiln_builder *b, kiln_tensor *x, kiln_pad_attrs pad);
kiln_tensor *kiln_onnx_is_nan(kiln_builder *b, kiln_tensor *x);
/* The operands broadcast, whatever their ranks. */
kiln_tensor *kiln_onnx_where(kiln_builder *b, kiln_tensor *condition, kiln_tensor *if_true,
                             kiln_tensor *if_false);
/* Repeats x, whose dimensions of 1 broadcast, to fill a shape of no lower rank. */
kiln_tensor *kiln_onnx_fill(kiln_builder *b, kiln_tensor *x, kiln_shape shape);

#endif
