# A ViT teaches a ResNet-152 v2, which teaches a small CNN. The other teachers are the paper's baselines,
# and the two controls are its undistilled ResNet and CNN.
ingest: {val_share: 0.3, test_share: 0.3}
preprocess: {size: 80, crop: 0.9, aspect: stretch, cost_weights: true}
augment: {window: 1, flips: none, rotate_deg: 0, scale: 0, colour: 0}
teachers:
  vit: &teacher
    model: vit_base_patch16_224.augreg2_in21k_ft_in1k
    epochs: 100
    min_steps: 0
    batch_size: 64
    lr: 0.001
    weight_decay: 0
    schedule: constant
  vgg19: {<<: *teacher, model: vgg19.tv_in1k}
  swin: {<<: *teacher, model: swin_tiny_patch4_window7_224.ms_in1k}
  cct: {<<: *teacher, model: cct}
sources:
  vit: {from: models/teachers/vit, views: 1}
  assistant: {from: models/students/assistant, views: 1}
students:
  assistant: &link
    <<: *teacher
    model: resnetv2_152
    pretrained: false  # timm has no weights for it.
    source: vit
    temperature: 7
    alpha: 0.3
    feature_weight: 0
  cnn:
    <<: *link
    model: cnn
    source: assistant
    sweep:
      space: {alpha: [0.3, 0.5, 0.7], temperature: [7, 15, 22, 30]}
