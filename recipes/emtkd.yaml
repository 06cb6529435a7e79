# EMTKD: domain-adversarial teachers, one for each source domain, combined by confidence and attention.
# It needs `--set target_domain=NAME`.
ingest: {val_share: 0.15, test_share: 0.3}
augment: {colour: 0.5, rotate_deg: 45, scale: 0.2}
teachers:
  expert:
    model: edgenext_xx_small.in1k
    optimizer: muon
    lr: 0.001
    domains: [each, target]  # With privacy on, init leaves the target out.
    adversarial_weight: 0.1
sources:
  experts: {from: models/ranking, weights: confidence, attention: true}
students:
  compact:
    model: compact
    source: experts
    feature_weight: 3
    pseudo_weight: 0.5
    finetune_epochs: 2
