/* Two evaluators follow the device through the imported graph. `truth` never sees the device's
 * values. `shadow` takes on each one as it appears, so what it computes next is what the step
 * should have made of its actual inputs. */
#include "measure/verify.h"

#include "backend/host_threads.h"
#include "measure/evaluator.h"

#include <math.h>
#include <string.h>

typedef struct verifier {
    kiln_verification *job;
    kiln_arena *arena;
    kiln_context *context;
    kiln_session *session;
    const kiln_backend *backend;
    const kiln_plan *plan;
    kiln_thread_pool pool;
    kiln_evaluator truth, shadow;
} verifier;

/* The tensor of the imported graph whose values a planned one holds. */
typedef struct origin {
    const kiln_tensor *tensor; /* NULL if there is none, or it is a constant */
    int64_t sampling[2];       /* the planned one has every so many of its rows and columns */
} origin;

static origin origin_of(const verifier *v, const kiln_tensor *tensor) {
    const kiln_graph *graph = v->job->graph;
    origin found = {.sampling = {1, 1}};
    while (tensor && tensor->id >= graph->tensors.count) {
        bool is_copy = tensor->producer && tensor->producer->op == KILN_OP_COPY;
        for (int axis = 0; axis < 2; axis++)
            found.sampling[axis] *= kiln_max(tensor->sampling[axis], 1);
        tensor = is_copy ? tensor->producer->inputs[0] : tensor->stands_for;
    }
    if (tensor && !graph->tensors.items[tensor->id]->is_constant)
        found.tensor = graph->tensors.items[tensor->id];
    return found;
}

static double tensor_error(const kiln_tensor *tensor, kiln_values actual, kiln_values expected) {
    return tensor->is_ragged ? kiln_row_disagreement(actual, expected)
                             : kiln_disagreement(actual, expected);
}

static kiln_status evaluate(kiln_evaluator *e, const kiln_tensor *tensor, kiln_values *out_values) {
    *out_values = kiln_tensor_values(tensor, NULL);
    return kiln_evaluate(e, tensor, &out_values->data);
}

/* A rounding error in a sum can flip a threshold that is fused after it, and that is no fault. */
static bool has_fused_jump(const kiln_step *step) {
    for (int i = 0; i < step->nodes.count; i++) {
        const kiln_node *node = step->nodes.items[i];
        if (kiln_activation_jumps(node->activation.kind) &&
            (node->op != KILN_OP_ACTIVATION || i > 0))
            return true;
    }
    return false;
}

static kiln_status judge(verifier *v, const kiln_tensor *tensor, const void *values, bool is_result,
                         kiln_step_check *check) {
    kiln_values actual = kiln_tensor_values(tensor, values), truth, expected;
    KILN_TRY(evaluate(&v->truth, tensor, &truth));
    KILN_TRY(evaluate(&v->shadow, tensor, &expected));
    double error = tensor_error(tensor, actual, truth);
    if (!is_result) {
        check->inherited_error = fmax(check->inherited_error, error);
        return NULL;
    }
    double own_error = has_fused_jump(check->step)
                           ? kiln_disagreeing_share(actual, expected, v->job->bound)
                           : tensor_error(tensor, actual, expected);
    check->verdict = KILN_VERDICT_OK;
    check->own_error = fmax(check->own_error, own_error);
    check->total_error = fmax(check->total_error, error);
    check->largest = fmax(check->largest, kiln_largest_magnitude(truth));
    return NULL;
}

/* Turns the pixels that the device computed into a whole tensor, with the shadow's in between. */
static kiln_status fill_in(verifier *v, origin whole, const kiln_shape *shape, kiln_blob **values) {
    const void *shadow;
    kiln_blob *filled;
    KILN_TRY(kiln_evaluate(&v->shadow, whole.tensor, &shadow));
    KILN_TRY(kiln_blob_create(kiln_tensor_bytes(whole.tensor), &filled));
    float *plane = memcpy(filled->data, shadow, filled->size);
    const float *next = (*values)->data;
    int64_t height = whole.tensor->shape.dims[2], width = whole.tensor->shape.dims[3];
    for (int64_t i = 0; i < kiln_shape_span(shape, 0, 2); i++, plane += height * width)
        for (int64_t y = 0; y < height; y += whole.sampling[0])
            for (int64_t x = 0; x < width; x += whole.sampling[1])
                plane[y * width + x] = *next++;
    kiln_blob_release(*values);
    *values = filled;
    return NULL;
}

/* Reads an input or a result of a step from the device, judges it, and gives it to the shadow. */
static kiln_status observe(verifier *v, const kiln_tensor *tensor, bool is_result,
                           kiln_step_check *check) {
    origin source = origin_of(v, tensor);
    if (!source.tensor) {
        /* Merged layers share a result that only its slices give names to. */
        for (int i = 0; is_result && i < tensor->readers.count; i++) {
            const kiln_node *reader = tensor->readers.items[i];
            if (reader->op != KILN_OP_CONCAT && kiln_plan_is_view(v->plan, reader))
                KILN_TRY(observe(v, reader->outputs[0], true, check));
        }
        return NULL;
    }
    kiln_blob *values;
    KILN_TRY(kiln_blob_create(kiln_tensor_bytes(tensor), &values));
    kiln_status status = v->backend->read_tensor(v->session, tensor, values->data);
    if (!status && source.sampling[0] * source.sampling[1] > 1)
        status = fill_in(v, source, &tensor->shape, &values);
    if (!status)
        status = judge(v, source.tensor, values->data, is_result, check);
    if (!status)
        kiln_evaluator_replace(&v->shadow, source.tensor, values);
    kiln_blob_release(values);
    return status;
}

static kiln_status check_step(verifier *v, int index, kiln_step_check *check) {
    const kiln_step *step = v->plan->steps.items[index];
    *check =
        (kiln_step_check){kiln_step_name(v->arena, v->plan, step), step, KILN_VERDICT_DEFERRED};
    if (!check->name)
        return kiln_no_memory();
    for (int i = 0; i < step->inputs.count; i++)
        KILN_TRY(observe(v, step->inputs.items[i], false, check));
    int overflow_step = KILN_NO_OVERFLOW;
    KILN_TRY(v->backend->run_step(v->session, index));
    KILN_TRY(v->backend->wait(v->session, &overflow_step));
    for (int i = 0; i < step->outputs.count; i++)
        KILN_TRY(observe(v, step->outputs.items[i], true, check));

    if (isinf(check->inherited_error) && v->job->first_failure >= 0)
        check->verdict = KILN_VERDICT_SPOILT;
    else if (overflow_step != KILN_NO_OVERFLOW)
        check->verdict = KILN_VERDICT_OVERFLOW;
    else if (check->own_error > v->job->bound)
        check->verdict = KILN_VERDICT_WRONG;
    bool failed = check->verdict == KILN_VERDICT_WRONG || check->verdict == KILN_VERDICT_OVERFLOW;
    if (failed && v->job->first_failure < 0)
        v->job->first_failure = index;
    return NULL;
}

/* In a normal run steps overlap, which can show a fault that no single step has. */
static kiln_status check_whole_run(verifier *v) {
    kiln_verification *job = v->job;
    kiln_request request = {.inputs = job->inputs, .batch = job->engine->variants->batch};
    KILN_TRY(kiln_context_run(v->context, &request));
    for (int i = 0; i < job->graph->outputs.count; i++) {
        const kiln_tensor *output = job->graph->outputs.items[i].tensor;
        kiln_values actual = kiln_tensor_values(output, kiln_context_output(v->context, i).data);
        kiln_values truth, stepwise;
        KILN_TRY(evaluate(&v->truth, output, &truth));
        KILN_TRY(evaluate(&v->shadow, output, &stepwise));
        job->output_errors[i] = tensor_error(output, actual, truth);
        if (job->first_failure < 0)
            job->whole_run_error =
                fmax(job->whole_run_error, tensor_error(output, actual, stepwise));
    }
    return NULL;
}

/* Frameworks differ in the dimensions of 1 that they keep. */
static kiln_shape squeezed(const kiln_shape *shape) {
    kiln_shape result = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            result.dims[result.rank++] = shape->dims[i];
    return result;
}

static bool shapes_agree(const kiln_tensor *tensor, const kiln_shape *shape) {
    if (tensor->is_ragged)
        return shape->rank > 0 &&
               shape->dims[shape->rank - 1] == tensor->shape.dims[tensor->shape.rank - 1];
    kiln_shape own = squeezed(&tensor->shape), other = squeezed(shape);
    return kiln_shape_equal(&own, &other);
}

/* Either side may carry the match: where the reference agrees and every step is right, a larger
 * error on the device is rounding that the network itself amplifies. */
static kiln_status check_expectation(verifier *v, kiln_expectation *expectation) {
    const kiln_tensor *tensor = expectation->tensor;
    expectation->has_right_shape = shapes_agree(tensor, &expectation->shape);
    if (!expectation->has_right_shape)
        return NULL;
    kiln_values expected = {KILN_FLOAT32, expectation->values,
                            kiln_shape_elements(&expectation->shape)};
    kiln_values truth, device;
    KILN_TRY(evaluate(&v->truth, tensor, &truth));
    KILN_TRY(evaluate(&v->shadow, tensor, &device));
    expectation->reference_error = tensor_error(tensor, truth, expected);
    expectation->device_error = tensor_error(tensor, device, expected);
    expectation->passed =
        fmin(expectation->device_error, expectation->reference_error) <= v->job->bound;
    return NULL;
}

static kiln_status prepare(verifier *v) {
    kiln_verification *job = v->job;
    KILN_TRY(kiln_context_create(job->engine, &v->context));
    v->session = kiln_context_session(v->context, job->engine->variants->batch);
    v->backend = job->engine->device->backend;
    v->plan = v->session->program->plan;
    job->step_count = v->plan->steps.count;
    job->steps = KILN_NEW(v->arena, kiln_step_check, job->step_count);
    job->output_errors = KILN_NEW(v->arena, double, job->graph->outputs.count);
    job->first_failure = -1;
    job->whole_run_error = 0;
    if (!job->steps || !job->output_errors)
        return kiln_no_memory();

    KILN_TRY(kiln_thread_pool_start(&v->pool, job->engine->options.threads));
    pthreadpool_t handle = kiln_thread_pool_handle(&v->pool);
    KILN_TRY(kiln_evaluator_start(&v->truth, job->graph, job->inputs, handle, v->arena));
    KILN_TRY(kiln_evaluator_start(&v->shadow, job->graph, job->inputs, handle, v->arena));
    for (int i = 0; i < job->expectation_count; i++) {
        kiln_evaluator_hold(&v->truth, job->expectations[i].tensor);
        kiln_evaluator_hold(&v->shadow, job->expectations[i].tensor);
    }
    for (int i = 0; i < job->graph->inputs.count; i++)
        KILN_TRY(v->backend->write_input(v->session, i, job->inputs[i]));
    return NULL;
}

static kiln_status verify(verifier *v) {
    kiln_verification *job = v->job;
    KILN_TRY(prepare(v));
    for (int i = 0; i < job->step_count; i++) {
        KILN_TRY(kiln_progress(&job->observer, "verifying", i, job->step_count));
        KILN_TRY(check_step(v, i, &job->steps[i]));
    }
    KILN_TRY(check_whole_run(v));
    job->passed = job->first_failure < 0 && job->whole_run_error <= job->bound;
    for (int i = 0; i < job->expectation_count; i++) {
        KILN_TRY(check_expectation(v, &job->expectations[i]));
        job->passed &= job->expectations[i].passed;
    }
    return NULL;
}

kiln_status kiln_verify(kiln_verification *job, kiln_arena *arena) {
    verifier v = {.job = job, .arena = arena};
    kiln_status status = verify(&v);
    kiln_evaluator_stop(&v.truth);
    kiln_evaluator_stop(&v.shadow);
    kiln_thread_pool_stop(&v.pool);
    kiln_context_destroy(v.context);
    return status;
}
