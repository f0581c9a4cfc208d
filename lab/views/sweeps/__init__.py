"""Pictures of a sweep. Each mark's `customdata` is its point's id, so that it can be clicked."""
