# EMTKD: domain-adversarial teachers, one for each source domain, combined by confidence and attention.
# It needs `--set target_domain=NAME`.
ingest: {val_share: 0.15, test_share: 0.3}
augment: {colour: 0.4}
teachers:
  expert:
    model: convnext_atto.d2_in1k
    domains: [each, target]  # With privacy on, init leaves the target out.
    adversarial_weight: 0.1
sources:
  experts: {from: models/ranking, weights: confidence, attention: true}
students:
  compact:
    model: compact
    source: experts
    pseudo_weight: 0.5
    finetune_epochs: 2
