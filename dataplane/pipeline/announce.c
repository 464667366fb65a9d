#include "pipeline/announce.h"

#include <stdlib.h>

void rl_announcer_release(struct rl_announcer *announcer)
{
    free(announcer->links);
}
