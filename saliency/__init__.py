"""Saliency maps for torch modules: Captum attributions, regions, overlays and coverage ratings."""
