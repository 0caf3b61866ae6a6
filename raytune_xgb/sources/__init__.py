"""Each kind of table as a `Source`: one schema, and pieces that can be read in parallel."""
