from bonsai_eval.gateway.validation import GatewayError

Refusal = GatewayError
