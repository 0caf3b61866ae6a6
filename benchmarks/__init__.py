"""Benchmarks against other ways to tune XGBoost. `docs/performance.md` has the results."""
