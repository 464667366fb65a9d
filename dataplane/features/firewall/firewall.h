/* The firewall at the feature points. docs/design/firewall.md follows a packet through it. */
#pragma once

#include "features/firewall/batch.h"

extern const struct rl_feature rl_firewall_feature;

static inline struct rl_firewall *rl_firewall_of(const struct rl_plane *plane)
{
    return rl_feature_state(&plane->features, &rl_firewall_feature);
}
