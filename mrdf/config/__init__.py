"""The settings in params.yaml, the presets and the paper's tables."""
