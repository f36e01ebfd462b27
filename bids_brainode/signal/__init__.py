"""Flagging, regression, filtering and connectomes: arrays in, arrays out."""
