"""The active learning pipeline: rounds, writing commands, and the daemon that runs them."""
