/* Fails one allocation of kiln's or cJSON's at a time. A test that links kiln_test_scarcity has the
 * C library's allocators wrapped. Only under AddressSanitizer does each allocation from an arena
 * reach them, and only there are leaks on the heap seen. */
#ifndef KILN_TESTS_ENGINE_SCARCITY_H
#define KILN_TESTS_ENGINE_SCARCITY_H

#include "base/status.h"

/* It gives back all that it took, whether it fails or not. */
typedef kiln_status kiln_test_work(void *user);

/* Does the work with its first allocation failing, then its second, and so on, until it needs no
 * more. Each try must succeed or say that memory ran out, and leave no mapping and no open file.
 * Returns the number of allocations. */
long kiln_test_fail_each_allocation(kiln_test_work *work, void *user);

#endif
