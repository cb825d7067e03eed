"""Loop IR, schedules and code generation. Private: nothing here knows of graphs."""
