"""The versions of the training code. They stand for that code in a run's fingerprint.

Raise a version whenever the same settings and scenes would give other weights. Users' runs are then trained again.
Any other edit retrains nothing. `tests/components/test_versions.py` fails if seeded losses move under one version.
"""

LOOP = 1
"""What all models share: reading the shards, batches, augmentation, optimisers, averaging and validation."""

MODELS = {
    "tandem": 1,
    "hybrid": 1,
    "pix2pix": 1,
    "cyclegan": 1,
    "multimodal": 1,
    "enc_dec": 1,
    "enc_decs": 1,
    "mae": 1,
    "pix2pixhd": 1,
    "discogan": 1,
    "dualgan": 1,
    "unit": 1,
    "triangle_gan": 1,
    "cogan": 1,
    "ae": 1,
    "vae": 1,
    "gan": 1,
    "dcgan": 1,
    "stackgan": 1,
    "stackgan_pp": 1,
    "vae_gan": 1,
    "aae": 1,
    "avb": 1,
    "ali": 1,
    "bigan": 1,
}
"""Each model's networks and losses. A model that is not listed goes by a hash of its source and its imports."""
