# The paper's loss weights, which RecBole 1.2.0 swaps.
aap_weight: 0.2
mip_weight: 1.0
