# Kanezaki et al.: Cityscapes at 512×256, trained on its halves.
data:
  path: data/raw/cityscapes
  size: [256, 512]
  modalities:
    photo: {kind: image}
    labels:
      kind: labels
      classes: {7: road, 8: sidewalk, 11: building, 12: wall, 13: fence, 17: pole, 19: traffic light, 20: traffic sign,
        21: vegetation, 22: terrain, 23: sky, 24: person, 25: rider, 26: car, 27: truck, 28: bus, 31: train,
        32: motorcycle, 33: bicycle}
      ignore: [0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30]
    depth: {kind: depth, disparity: true, offset: 1, scale: 0.00390625, inpaint: true}

runs:
  multimodal: &halves
    model: multimodal
    preset: paper
    modalities: [photo, labels, depth]
    size: [256, 512]
    crop: 256
    augment: {halves: true}
    unpaired: none
  extra_photos:
    <<: *halves
    unpaired: [photo]
