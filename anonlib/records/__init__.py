"""People's rows on their way to a release, and the notation of released cells. All operations share these."""
