# Kanezaki et al.: NYUDv2 at 96×96, on 12 classes.
# For extra photos, add a source that has them in photo/.
data:
  sources: [data/raw/nyuv2]
  size: [96, 96]
  modalities:
    photo: {kind: image}
    labels:
      kind: labels
      classes: {1: bed, 2: books, 3: ceiling, 4: chair, 5: floor, 6: furniture, 8: picture, 9: sofa, 10: table, 11: tv,
        12: wall, 13: window}
      ignore: [0, 7]            # the chapter leaves out "other", which we take for "objects"
    depth: {kind: depth}

runs:
  multimodal: {model: multimodal, preset: paper, modalities: [photo, labels, depth], unpaired: none}
  extra_photos: {model: multimodal, preset: paper, modalities: [photo, labels, depth], unpaired: [photo]}
  enc_decs: {model: enc_decs, preset: paper, modalities: [photo, labels, depth]}
  labels: {model: enc_dec, preset: paper, modalities: [photo, labels]}
  labels_no_skips: {model: enc_dec, preset: paper, modalities: [photo, labels], generator: {skips: false}}
  depth: {model: enc_dec, preset: paper, modalities: [photo, depth]}
  depth_no_skips: {model: enc_dec, preset: paper, modalities: [photo, depth], generator: {skips: false}}
  mae: {model: mae, preset: paper, modalities: [photo, labels, depth]}
