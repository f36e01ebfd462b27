"""Reading datasets, atlases and tables, and writing derivatives with their provenance."""
