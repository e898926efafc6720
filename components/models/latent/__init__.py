"""Models with a latent vector: auto-encoders, GANs and their combinations.

In their equations x is a batch of real images (N, C, H, W) and z a batch of latent vectors (N, latent), also called
codes. Enc is the encoder, G the decoder or generator, and D the discriminator. Each loss is averaged over the batch,
and each named term is weighted by the λ of that name. *The chapter* is Kanezaki et al., "Deep Learning for Multimodal
Data Fusion".
"""
