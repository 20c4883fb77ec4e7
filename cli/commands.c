#include "commands.h"

extern const kiln_command kiln_time_command, kiln_run_command, kiln_inspect_command,
    kiln_detect_command, kiln_classify_command, kiln_eval_command, kiln_verify_command,
    kiln_optest_command, kiln_build_command, kiln_compare_command, kiln_devices_command;
extern const kiln_command kiln_ck_tensorrt_time, kiln_ck_tensorrt_test, kiln_ck_fullyconnected,
    kiln_ck_conv, kiln_ck_directconv, kiln_ck_winogradconv, kiln_ck_depthwiseconv, kiln_ck_avgpool,
    kiln_ck_softmax, kiln_ck_gemm, kiln_ck_reshape, kiln_ck_resizebilinear;

const kiln_command *const kiln_commands[] = {
    &kiln_time_command,     &kiln_run_command,     &kiln_inspect_command, &kiln_detect_command,
    &kiln_classify_command, &kiln_eval_command,    &kiln_verify_command,  &kiln_optest_command,
    &kiln_build_command,    &kiln_compare_command, &kiln_devices_command, NULL,
};

const kiln_command *const kiln_ck_programs[] = {
    &kiln_ck_tensorrt_time,
    &kiln_ck_tensorrt_test,
    &kiln_ck_fullyconnected,
    &kiln_ck_conv,
    &kiln_ck_directconv,
    &kiln_ck_winogradconv,
    &kiln_ck_depthwiseconv,
    &kiln_ck_avgpool,
    &kiln_ck_softmax,
    &kiln_ck_gemm,
    &kiln_ck_reshape,
    &kiln_ck_resizebilinear,
    NULL,
};
