# Kanezaki et al.: NYUDv2 at 320×240, on 12 classes.
# For extra photos, add a source that has them in photo/.
data:
  sources: [data/raw/nyuv2]
  size: [240, 320]
  modalities:
    photo: {kind: image}
    labels:
      kind: labels
      classes: {1: bed, 2: books, 3: ceiling, 4: chair, 5: floor, 6: furniture, 8: picture, 9: sofa, 10: table, 11: tv,
        12: wall, 13: window}
      ignore: [0, 7]            # the chapter leaves out "other", which we take for "objects"
    depth: {kind: depth}

runs:
  multimodal: {model: multimodal, preset: paper, modalities: [photo, labels, depth], size: [240, 320], unpaired: none}
  extra_photos: {model: multimodal, preset: paper, modalities: [photo, labels, depth], size: [240, 320], unpaired: [photo]}
