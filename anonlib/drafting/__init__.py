"""`spsv init`: a policy drafted from the table that it is for."""

from anonlib.drafting.linked import draft_linked
from anonlib.drafting.options import PRESETS, Options
from anonlib.drafting.run import PolicyDraft, draft

__all__ = ["PRESETS", "PolicyDraft", "Options", "draft", "draft_linked"]
