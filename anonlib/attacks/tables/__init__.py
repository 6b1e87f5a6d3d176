"""The original and the release as the attacks read them: codes, and what each released cell says about them."""
