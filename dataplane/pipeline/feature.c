#include "pipeline/feature.h"

#include "base/memory.h"

#include <errno.h>

int rl_features_init(struct rl_features *features)
{
    for (unsigned place = 0; rl_feature_list[place]; place++) {
        const size_t size = rl_feature_list[place]->state_size;

        features->rewriting |= (uint32_t)rl_feature_list[place]->rewrites << place;
        features->switching |= (uint32_t)rl_feature_list[place]->switches << place;
        if (size && !(features->states[place] = rl_map(size, size, "a feature")))
            return -ENOMEM;
    }
    return 0;
}

void rl_features_release(struct rl_features *features)
{
    for (unsigned place = 0; rl_feature_list[place]; place++)
        rl_unmap(features->states[place], rl_feature_list[place]->state_size);
}

static unsigned place_of(const struct rl_feature *feature)
{
    unsigned place = 0;

    while (rl_feature_list[place] != feature)
        place++;
    return place;
}

void *rl_feature_state(const struct rl_features *features, const struct rl_feature *feature)
{
    return features->states[place_of(feature)];
}

void rl_feature_attach(struct rl_features *features, const struct rl_feature *feature, enum rl_point point,
                       bool attached)
{
    const uint32_t bit = 1U << place_of(feature);

    if (attached != ((features->attached[point] & bit) != 0))
        rl_publish(features->attached[point], features->attached[point] ^ bit);
}

void rl_feature_attach_all(struct rl_features *features, const struct rl_feature *feature, bool attached)
{
    for (enum rl_point point = 0; point < RL_POINTS; point++)
        if (feature->at[point].frames)
            rl_feature_attach(features, feature, point, attached);
}
