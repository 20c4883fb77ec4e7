#include "backend/backend.h"

const kiln_backend *const kiln_backends[] = {
    NULL,
};
