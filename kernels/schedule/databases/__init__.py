"""Where schedules other than the default come from: databases of records, and functions."""
