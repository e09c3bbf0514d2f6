"""Many cases: workers, results and known failures."""
