from bonsai_eval.core.text import listed as listed
