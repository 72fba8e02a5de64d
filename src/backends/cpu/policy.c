#include "backends/cpu/policy.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

trga_status policy_read(policy *chosen, const char *variable) {
    static const char *const names[] = {
        [POLICY_AUTO] = "auto", [POLICY_OFF] = "off", [POLICY_ALL] = "all"};
    const char *asked = getenv(variable);
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (asked == NULL || asked[0] == '\0' || strcmp(asked, names[i]) == 0) {
            *chosen = (policy)i;
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_INVALID, "%s cannot be `%.40s`; unset it, or use auto, off or all",
                variable, asked);
}
