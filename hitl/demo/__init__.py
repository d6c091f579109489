"""`hitl demo`: the real pipeline, with synthetic images and scripted raters."""
