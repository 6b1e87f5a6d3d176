"""`spsv init`: a policy drafted from the table that it is for."""

from anonlib.drafting.linked import draft_linked
from anonlib.drafting.options import PRESETS, Options
from anonlib.drafting.questions import Choice, Question
from anonlib.drafting.run import DraftedColumn, PolicyDraft, draft, init

__all__ = ["PRESETS", "Choice", "DraftedColumn", "Options", "PolicyDraft", "Question", "draft", "draft_linked", "init"]
