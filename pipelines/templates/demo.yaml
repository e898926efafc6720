data:
  path: demo                  # street scenes that fewpair renders itself, or your own folder
  size: [64, 96]              # stored height and width
  modalities:
    photo: {kind: image}
    labels: {kind: labels, classes: [sky, building, road, pavement, tree, car, person, pole]}
    depth: {kind: depth, scale: 0.001}    # metres per stored unit

compute:                      # where it runs: never a reason to rerun a stage
  workers: auto
  device: auto

runs:                         # `fewpair models` lists the models and their λs
  tandem:
    model: tandem
    preset: small             # or large, for a GPU
    modalities: [photo, labels]
    pairs: 30                 # all, a number, or a file of scene names
    steps: 600
    lambdas: {adversarial: 0.3}
  hybrid:
    model: hybrid
    modalities: [photo, labels]
    pairs: 30
    steps: 600
  pix2pix:
    model: pix2pix
    modalities: [photo, labels]   # a one-way model goes from the first to the second
    pairs: 30
    steps: 1200
  multimodal:
    model: multimodal
    preset: modern
    modalities: [photo, labels, depth]
    pairs: 30
    unpaired: none
    steps: 500
    validations: 4

sweep:                        # how many pairs are enough?
  run: pix2pix                # or several, side by side
  pairs: [5, 30, all]
  lambdas: {paired: [10, 100]}    # a list, or a range such as {low: 1, high: 100, log: true}
  seeds: [0, 1]
  settings: {steps: 400, validations: 4}    # overrides the run's own
