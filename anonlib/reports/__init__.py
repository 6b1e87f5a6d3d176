"""What the operations hand back: the types of `manifests`, `audit` and `risk` reports, and the `pages` of reports."""
