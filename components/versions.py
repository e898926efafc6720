"""The versions of the training code. A run's fingerprint holds these numbers in place of the source.

Raise a version whenever the same settings and scenes would give other weights. Users' runs are then trained again.
Any other edit retrains nothing. `tests/components/test_versions.py` fails if seeded losses change within a version.
"""

LOOP = 1
"""The version of what all models share: shard reading, batches, augmentation, optimisers, averaging, validation."""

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
"""The version of each model's networks and losses. For an unlisted model, its source and imports are hashed."""
