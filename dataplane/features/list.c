/* The one place where the features are named. */
#include "pipeline/feature.h"

extern const struct rl_feature rl_capture_feature, rl_gpu_feature, rl_urpf_feature, rl_hook_feature;

const struct rl_feature *const rl_feature_list[] = {
    &rl_capture_feature, &rl_gpu_feature,
    &rl_urpf_feature, /* before any that takes a packet, which must have passed its source check */
    &rl_hook_feature,    NULL,
};
