# Tripathy et al.'s central comparison, with every model on its small networks and labels as colours, as published.
data:
  path: camvid
  size: [96, 96]
  modalities:
    photo: {kind: image}
    labels:
      kind: labels
      ignore: 11
      classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]

runs:
  hybrid:
    model: hybrid
    modalities: [photo, labels]
    lambdas: {identity: 10, cycle: 5, paired: 0}
  hybrid_direct:
    model: hybrid
    modalities: [photo, labels]
    lambdas: {identity: 10, cycle: 5, paired: 100, perceptual: 10}
  hybrid_code_weights:
    model: hybrid
    modalities: [photo, labels]
    lambdas: {identity: 5, cycle: 10, paired: 0}
  pix2pix:
    model: pix2pix
    modalities: [photo, labels]
  pix2pix_reverse:
    model: pix2pix
    modalities: [labels, photo]
  cyclegan:
    model: cyclegan
    modalities: [photo, labels]

sweep:
  run: [hybrid, hybrid_direct, pix2pix, pix2pix_reverse, cyclegan]
  pairs: [0, 10, 30, all]
  seeds: [0, 1]
  settings: {steps: 1200, encoding: palette, validations: 2, select: last}
