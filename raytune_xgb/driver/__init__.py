"""What acts on the search's decisions: it opens jobs, owns the workers and runs Ray Tune."""
