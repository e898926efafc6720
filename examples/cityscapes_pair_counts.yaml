# Tripathy et al.: Cityscapes by the number of pairs. Leave train_extra out of the folder.
data:
  path: data/raw/cityscapes
  size: [256, 256]
  modalities:
    photo: {kind: image}
    labels:
      kind: labels
      classes: {7: road, 8: sidewalk, 11: building, 12: wall, 13: fence, 17: pole, 19: traffic light, 20: traffic sign,
        21: vegetation, 22: terrain, 23: sky, 24: person, 25: rider, 26: car, 27: truck, 28: bus, 31: train,
        32: motorcycle, 33: bicycle}
      ignore: [0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30]

runs:
  hybrid: {model: hybrid, preset: paper, modalities: [photo, labels], pairs: 50}
  pix2pix: {model: pix2pix, preset: paper, modalities: [photo, labels], pairs: 50}
  pix2pix_reverse: {model: pix2pix, preset: paper, modalities: [labels, photo], pairs: 50}
  cyclegan: {model: cyclegan, preset: paper, modalities: [photo, labels], unpaired: both}

sweep:
  run: [hybrid, pix2pix, pix2pix_reverse, cyclegan]
  pairs: [0, 30, 50, 70, all]
