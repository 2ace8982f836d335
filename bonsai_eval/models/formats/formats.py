from bonsai_eval.models.formats import mismatch as mismatch
