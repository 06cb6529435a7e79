"""params.yaml as typed, checked sections."""
