"""What a model's arrays mean: their types and ranges, how inputs are prepared, and the stored metadata."""
