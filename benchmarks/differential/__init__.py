"""A differential benchmark: default runs against plain XGBoost, on seeded synthetic tables."""
