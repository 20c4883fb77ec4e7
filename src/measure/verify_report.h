/* A finished verification as text and as JSON. Each leaves a failure in what it writes to. */
#ifndef KILN_MEASURE_VERIFY_REPORT_H
#define KILN_MEASURE_VERIFY_REPORT_H

#include "base/json.h"
#include "measure/verify.h"

void kiln_verification_text(const kiln_verification *job, bool uses_color, kiln_text *out);
void kiln_verification_json(const kiln_verification *job, kiln_json *json);

#endif
