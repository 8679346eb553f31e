"""Did erasure work? Judges, and the measures of both papers."""
