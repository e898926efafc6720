"""The multimodal encoder-decoder of Kanezaki et al., and the baselines that they compare it with."""
