"""Censoring, regression, filtering and resampling: arrays in, arrays out."""
