"""Query strategies: which pool images to annotate, and which attributes to ask about."""
