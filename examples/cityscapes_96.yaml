# Kanezaki et al.: Cityscapes at 96×96, with in-painted disparity. The extra photos are train_extra.
data:
  path: data/raw/cityscapes
  size: [96, 96]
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
  multimodal: {model: multimodal, preset: paper, modalities: [photo, labels, depth], unpaired: none}
  extra_photos: {model: multimodal, preset: paper, modalities: [photo, labels, depth], unpaired: [photo]}
  enc_decs: {model: enc_decs, preset: paper, modalities: [photo, labels, depth]}
  labels: {model: enc_dec, preset: paper, modalities: [photo, labels]}
  labels_no_skips: {model: enc_dec, preset: paper, modalities: [photo, labels], generator: {skips: false}}
  depth: {model: enc_dec, preset: paper, modalities: [photo, depth]}
  depth_no_skips: {model: enc_dec, preset: paper, modalities: [photo, depth], generator: {skips: false}}
  mae: {model: mae, preset: paper, modalities: [photo, labels, depth]}
