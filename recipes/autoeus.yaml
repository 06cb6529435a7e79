# AUTOEUS: a median filter and Y equalization, then ResNet-50 teaches a three-block network.
ingest: {val_share: 0.12, test_share: 0.2}
preprocess: {size: 224, aspect: stretch, median: channel, equalize: true, cost_weights: false}
augment: {window: 1, flips: none, rotate_deg: 20, shift_px: 5, scale: 0.1, colour: 0}
teachers:
  resnet50:
    model: resnet50.a1_in1k
    epochs: 5
    min_steps: 0
    batch_size: 16
    lr: 0.0001
    weight_decay: 0
    schedule: constant
sources:
  best: {from: models/ranking/1}
students:
  autoeus:
    model: autoeus
    source: best
    temperature: 4
    alpha: 0.5
    feature_weight: 0
    epochs: 30
    patience: 5
    min_steps: 0
    batch_size: 16
    lr: 0.001
    weight_decay: 0
    schedule: constant
