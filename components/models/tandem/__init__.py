"""tandem: semi-supervised translation between two modalities, from a few pairs and many unpaired images.

Terms
-----
- A *modality* is one sort of image, such as photos, label maps or depth maps. Its `Modality` object encodes it as a
  tensor (N, C, H, W), with labels one-hot and images in [-1, 1], and supplies its supervised loss, `distance`: the
  cross-entropy for labels, L1 for images, and L1 of the logarithm for depth.
- An *8-bit image* (`is_8bit_image`) is a modality that the user declared as an image, and whose files are 8-bit grey or
  RGB, such as photos. Label maps and depth maps never count as one, however their files are saved.
- A *scene* is one sample of the data set. It is a *pair* if the run sees both its modalities, and an *unpaired image*
  if the run sees one.
- A *route* is one direction of translation, from a source modality to a target. With `modalities: [x, y]`, the network
  `to_y` translates x to y, and `to_x` translates y to x. Each is a small residual U-Net.
  In the code that architecture is called `Pyramid`.
- A *term* is a named loss. The training loop logs it, and multiplies it by its weight (λ) in the run's `lambdas`.

The two sorts of network
------------------------
A *prediction network* has a target with one right answer: labels, depth, or an image of physical values, such as a
16-bit or many-channel scan. It learns the target's supervised loss on the pairs. If its source is an 8-bit image, it
also takes the features of a frozen, pretrained *backbone*, by default a small self-supervised vision transformer. The
features are computed once for each scene, cached, and resampled to follow each augmented crop.

A *synthesis network* has an 8-bit image as its target, where many answers are right and the result must look real. It
learns as in a conditional GAN: from L1 in pixels, L1 in frozen ResNet features, and a discriminator on those features.
The discriminator also learns to predict the network's input from real images. In an auxiliary loss, the synthesis
network learns to make that prediction succeed on generated images too.

Unpaired images
---------------
The first tenth of training uses only the pairs. From then on, each step also translates a batch of unpaired images
with the current network and no gradient. The results are *pseudo-labels*. They have two uses, and a run to which
neither applies trains on its pairs alone:

1. Back-translation. The synthesis network of the reverse route learns to reconstruct the real image from its
   pseudo-label, just as it learns from a real pair.
2. Consistency. A prediction network of classes learns to reproduce its own pseudo-labels under heavy feature dropout.

With no pairs at all, both networks learn as in CycleGAN instead: from an unconditional discriminator each, and cycle
consistency. A cycle is left out if its way back is through a backbone, as labels to photo to labels is by default.

Files
-----
`model` builds the networks and runs a step. `prediction` and `synthesis` have the losses of the two sorts of network,
`pseudo_labels` makes the pseudo-labels, and `config` explains every setting.
"""
