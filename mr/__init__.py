"""The mrjob classes and the `spsv` command: entry points to `anonlib`."""
