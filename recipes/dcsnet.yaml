# DCSNet: rank eight teachers, try each of the top four, and keep the best student.
ingest: {val_share: 0.1, test_share: 0.1}
preprocess: {size: 224, aspect: stretch, cost_weights: false}
augment: {window: 1, flips: none, rotate_deg: 0, scale: 0, colour: 0}
teachers:
  resnet50: &teacher
    model: resnet50.a1_in1k
    epochs: 20
    patience: 3
    min_steps: 0
    batch_size: 128
    lr: 0.001
    weight_decay: 0
    schedule: constant
  resnet101: {<<: *teacher, model: resnet101.a1_in1k}
  efficientnet_b0: {<<: *teacher, model: efficientnet_b0.ra_in1k}
  efficientnet_b3: {<<: *teacher, model: efficientnet_b3.ra2_in1k}
  vgg16: {<<: *teacher, model: vgg16.tv_in1k}
  vgg19: {<<: *teacher, model: vgg19.tv_in1k}
  mobilenetv2: {<<: *teacher, model: mobilenetv2_100.ra_in1k}
  inception_v3: {<<: *teacher, model: inception_v3.tv_in1k}
select_teacher:
  criteria: [accuracy, macro_precision, balanced_accuracy, macro_f1, missed_cancers, parameters]
  benign_classes: [lung_n]
sources:
  first: {from: models/ranking/1, views: 1}
  second: {from: models/ranking/2, views: 1}
  third: {from: models/ranking/3, views: 1}
  fourth: {from: models/ranking/4, views: 1}
students:
  dcsnet-1: &student
    model: dcsnet
    source: first
    temperature: 10
    alpha: 0.3
    feature_weight: 0
    epochs: 30
    patience: 5
    min_steps: 0
    batch_size: 128
    lr: 0.001
    weight_decay: 0
    schedule: constant
  dcsnet-2: {<<: *student, source: second}
  dcsnet-3: {<<: *student, source: third}
  dcsnet-4: {<<: *student, source: fourth}
