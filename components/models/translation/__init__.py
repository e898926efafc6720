"""Models that translate between two modalities.

In their equations x and y are batches (N, C, H, W) of a run's first and second modality. |a − b| is that modality's
direct loss, `Modality.distance`: L1 for images, and cross-entropy for one-hot labels. Each loss is averaged over the
batch, and each named term is weighted by the λ of that name. *The chapter* is Kanezaki et al., "Deep Learning for
Multimodal Data Fusion".

Before a discriminator sees a fake, `with_holes` gives it the unknown pixels of a real image. Otherwise the
discriminator could recognise real labels or depth by their holes alone.
"""
