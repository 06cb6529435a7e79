"""Using a bundle. Nothing here imports torch, MLflow, DVC or Prefect."""
