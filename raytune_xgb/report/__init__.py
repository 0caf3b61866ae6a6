"""Runs, batches and plans as HTML that needs no script and no network."""
