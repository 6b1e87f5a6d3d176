"""Arrays, threads, progress, messages and files: plumbing that knows nothing about privacy."""
