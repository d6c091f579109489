"""Recognizers of personal data in lines of text."""
