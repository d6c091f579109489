"""Evidence beyond the patch grid: text entities, and small objects in crops."""
