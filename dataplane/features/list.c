/* The one place where the features are named. */
#include "pipeline/feature.h"

extern const struct rl_feature rl_bond_feature, rl_capture_feature, rl_esp_feature, rl_firewall_feature,
    rl_gpu_feature, rl_hook_feature, rl_openflow_feature, rl_sflow_feature, rl_tunnel_feature,
    rl_urpf_feature;

/* Reverse-path checks come before any feature that takes a packet over. */
const struct rl_feature *const rl_feature_list[] = {
    &rl_bond_feature, /* first, so that the others meet a member's frames at [port in] once, as its bond's */
    &rl_capture_feature, &rl_sflow_feature,  &rl_openflow_feature, &rl_gpu_feature,      &rl_urpf_feature,
    &rl_hook_feature,    &rl_tunnel_feature, &rl_esp_feature,      &rl_firewall_feature, NULL,
};
