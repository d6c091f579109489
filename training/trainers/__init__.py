"""Training procedures for the heads and for encoder fine-tuning."""
