from bonsai_eval.gateway.validation import read_bytes as read_bytes
