# docs/params.md in the meddistill repository lists every key.
format: 1
name: meddistill                # The MLflow experiment and the registered model.
data: null                      # A folder, a label table, an .npz or medmnist:NAME; null is the demo set.
metric: balanced_accuracy       # Decides every choice, on validation data.
seed: 0
target_domain: null             # Choose and score on this domain alone.
privacy: null                   # For DP-SGD on the target domain, such as {epsilon: 8}.
intensity:
  modality: auto                # auto, ct or mr, for DICOM and NIfTI.
  ct_window: [-1000, 400]       # The Hounsfield values that become black and white.
  percentiles: [0.5, 99.5]      # The same for other images deeper than 8 bits, per file.
ingest:
  columns: {}                   # Names a table's columns, such as {path: image_id, label: dx, group: lesion_id}.
  unknown: []                   # A table's cells that mean "not known", such as ["-", "-1"].
  layout: null                  # What nested folders mean, such as domain/label or label/group.
  label_map: {}                 # Renames or merges classes; null drops one.
  domains: []                   # Keep these domains only; empty keeps all.
  group_pattern: null           # A regular expression that finds the patient in a path; '' says that paths hold none.
  find_copies: true             # Keep rotated, flipped, resized and cropped copies together.
  val_share: 0.15
  test_share: 0.1
  seed: 0                       # Another seed, or other shares, start a fresh split.
  ignore_split: false           # Split anew, although the table or the folders give a split.
  skip_unreadable: false        # Report unreadable files and go on without them.
  expectations: []              # Your own Great Expectations checks on the manifest.
preprocess:
  median: none                  # none, channel (3x3 in each colour) or cube (3x3x3).
  equalize: false               # Histogram equalization of Y in YCbCr.
  crop: 1.0                     # The central share of each side that is kept.
  aspect: pad                   # How an image becomes square: pad, crop or stretch.
  size: null                    # Stored side in pixels; null follows the data, from 64 to 224.
  cost_weights: true            # Weigh rare classes up in the loss.
  labels_per_class: null        # For experiments: hide all but this many training labels.
augment:
  window: 0.72                  # Three views in four show a window of this share of the side.
  flips: auto                   # none, horizontal or all; auto is all for colour, none for grey.
  rotate_deg: null              # null here, and for scale and colour, is stronger where labels are scarce.
  shift_px: 0
  scale: null                   # 0.1 zooms between 0.9 and 1.1.
  colour: null                  # Strength of the brightness, contrast, saturation and tint jitter.
teachers:
  efficientnet:
    model: efficientnet_b0.ra_in1k
    size: null                  # The side that the model works at; null is the stored side.
    epochs: 2
    min_steps: 150
    batch_size: 32
    lr: 0.001
    mode: late                  # finetune trains all layers, late all but the early ones, and probe the last alone.
  edgenext:
    model: edgenext_xx_small.in1k
    size: null
    epochs: 2
    min_steps: 150
    batch_size: 32
    lr: 0.0025
    optimizer: muon
select_teacher:
  criteria: []                  # Teachers are ordered by their mean rank over these; empty is the validation score.
  benign_classes: []            # For missed_cancers: the other classes count as cancers.
sources:
  best:
    from: models/ranking/best   # models/ranking/best, models/ranking/N, models/ranking (all), models/teachers/NAME or models/students/NAME.
    views: null                 # null banks a map of each image, which serves any view; N banks N fixed views.
students:
  compact:
    model: compact              # compact, dcsnet, autoeus, cnn, cct or any timm model.
    size: null
    epochs: 20
    min_steps: 1000             # Epochs on a small set are lengthened to reach this many steps.
    batch_size: 32
    lr: null                    # null is 0.006 for compact, and 0.001 for other models.
    source: best
    temperature: 2
    alpha: 0.3                  # The labels' share of the loss; the teacher has the rest.
    feature_weight: 12          # Weight of regressing the teacher's features.
evaluate:
  int8_max_drop: 0.005          # Ship int8 unless it clearly costs more than this; null never does.
explain:
  per_class: 3                  # Heatmaps for each class.
  errors: 6                     # Heatmaps for the most confident errors.
  shap_evals: 300               # Model calls for each SHAP picture; 0 draws none.
