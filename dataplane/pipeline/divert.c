#include "pipeline/core.h"
