"""Params overlays for `meddistill init --recipe`."""
