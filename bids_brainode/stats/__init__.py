"""Group statistics on arrays and data frames: tests, prediction and harmonisation."""
