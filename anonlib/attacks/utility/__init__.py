"""How useful a table still is. `metrics` compares any two tables of codes, and the rest serves the audit."""

from anonlib.attacks.utility.metrics import Distances, Scores, auc, distances, model_scores

__all__ = ["Distances", "Scores", "auc", "distances", "model_scores"]
