"""Raters: their accounts, task assignment, quality screening and pay."""
