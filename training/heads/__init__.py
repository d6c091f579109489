"""Models on top of encoder features: classification, localization and risk heads."""
