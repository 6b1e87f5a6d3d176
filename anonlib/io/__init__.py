"""Reading tables, writing results, and the manifest that stands beside them."""
