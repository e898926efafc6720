"""Generator and discriminator architectures, each with the settings that build it."""
