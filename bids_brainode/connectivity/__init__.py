"""Connectomes: their estimators, their means and their quality."""
