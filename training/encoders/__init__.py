"""Image encoders: SigLIP by default, CNN baselines, and an adapter for external models."""
