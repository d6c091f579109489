"""Error analysis of the active model, and statistics of the annotations."""
