#include "backend/host.h"

const kiln_backend *const kiln_backends[] = {
    &kiln_cpu_backend,
    &kiln_reference_backend,
    NULL,
};
