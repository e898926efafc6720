# Tripathy et al.: aerial photos and maps, as pix2pix published them, side by side.
data:
  path: data/raw/maps
  size: [256, 256]
  modalities:
    aerial: {kind: image}       # the left half
    map: {kind: image}

runs:
  hybrid: {model: hybrid, preset: paper, modalities: [aerial, map], pairs: 30}
  pix2pix: {model: pix2pix, preset: paper, modalities: [aerial, map], pairs: 30}
  pix2pix_reverse: {model: pix2pix, preset: paper, modalities: [map, aerial], pairs: 30}
  cyclegan: {model: cyclegan, preset: paper, modalities: [aerial, map], unpaired: both}
