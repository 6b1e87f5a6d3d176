"""The seven attacks. Each module gives the trials of one, as `run.ATTACKS` lists them."""
